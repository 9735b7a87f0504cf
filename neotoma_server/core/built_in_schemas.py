"""The schemas that a type gets on first use, unless it has one.

They require nothing and list no enums, so that they refuse little. A title is no identity: types
that have nothing better go by key or external ID. A space records each as an observation, so
changing one here affects only spaces that have not used the type yet.
"""

from neotoma.v1 import schema_pb2 as pb
from neotoma.v1.schema_pb2 import FieldDefinition, IdentityRule, SchemaPatch

_ANY = FieldDefinition()
_TEXT = FieldDefinition(type=pb.FIELD_TYPE_TEXT)
_MONEY = FieldDefinition(type=pb.FIELD_TYPE_DECIMAL)
_WHEN = FieldDefinition(type=pb.FIELD_TYPE_DATE_OR_TIMESTAMP)
_STATUS = FieldDefinition(type=pb.FIELD_TYPE_TEXT, strategy=pb.STRATEGY_EVOLVING)
_TAGS = FieldDefinition(
    type=pb.FIELD_TYPE_LIST, element_type=pb.FIELD_TYPE_TEXT, strategy=pb.STRATEGY_UNION
)
_ASSIGNEE = FieldDefinition(
    type=pb.FIELD_TYPE_REFERENCE, reference_type="contact", strategy=pb.STRATEGY_EVOLVING
)


def _reference(entity_type: str = "") -> FieldDefinition:
    return FieldDefinition(type=pb.FIELD_TYPE_REFERENCE, reference_type=entity_type or None)


def _references(entity_type: str) -> FieldDefinition:
    return FieldDefinition(
        type=pb.FIELD_TYPE_LIST,
        element_type=pb.FIELD_TYPE_REFERENCE,
        reference_type=entity_type,
        strategy=pb.STRATEGY_UNION,
    )


def _schema(summary: str, identity: list[list[str]], /, **fields: FieldDefinition) -> SchemaPatch:
    return SchemaPatch(
        built_in=True,
        description=summary,
        fields={"external_id": _ANY, "tags": _TAGS, **fields},
        identity_rules=[IdentityRule(fields=rule) for rule in [["external_id"], *identity]],
    )


BUILT_IN_SCHEMAS = {
    "company": _schema(
        "An organisation.",
        [["domain"], ["name"]],
        name=_TEXT,
        domain=_TEXT,
        description=_TEXT,
        industry=_TEXT,
        phone=_TEXT,
        address=_ANY,
    ),
    "contact": _schema(
        "A person.",
        [["email"], ["name"]],
        name=_TEXT,
        email=_TEXT,
        phone=_TEXT,
        title=_TEXT,
        employer=_reference("company"),
        address=_ANY,
        city=_TEXT,
        country=_TEXT,
        birthday=_WHEN,
        notes=_TEXT,
    ),
    "conversation": _schema(
        "A thread of messages, perhaps about another entity.",
        [],
        subject=_TEXT,
        about=_reference(),
        participants=_references("participant"),
        status=_STATUS,
    ),
    "decision": _schema(
        "A choice that was made, and why.",
        [],
        title=_TEXT,
        rationale=_TEXT,
        status=_STATUS,
        decided_at=_WHEN,
        decided_by=_reference("contact"),
        project=_reference("project"),
    ),
    "event": _schema(
        "A meeting or other occasion.",
        [],
        title=_TEXT,
        description=_TEXT,
        status=_STATUS,
        starts_at=_WHEN,
        ends_at=_WHEN,
        location=_TEXT,
        attendees=_references("contact"),
    ),
    "invoice": _schema(
        "A bill. Numbers are unique only for each issuer.",
        [["issuer", "number"]],
        number=_ANY,
        issuer=_reference("company"),
        customer=_reference("company"),
        contact=_reference("contact"),
        amount=_MONEY,
        currency=_TEXT,
        status=_STATUS,
        issued=_WHEN,
        due=_WHEN,
    ),
    "issue": _schema(
        "A reported problem or request.",
        [],
        title=_TEXT,
        description=_TEXT,
        status=_STATUS,
        assignee=_ASSIGNEE,
        reporter=_reference("contact"),
        priority=_ANY,
        project=_reference("project"),
        opened_at=_WHEN,
        closed_at=_WHEN,
    ),
    "message": _schema(
        "One agent's words. Its sender is its writer, and nobody else may change it.",
        [],
        body=_TEXT,
        conversation=_reference("conversation"),
        reply_to=_reference("message"),
        to=_references("participant"),
    ),
    "note": _schema(
        "Free text, perhaps about another entity.",
        [],
        title=_TEXT,
        body=_TEXT,
        about=_reference(),
        date=_WHEN,
    ),
    "participant": _schema("An agent that can be written to. Its key is its name.", [], name=_TEXT),
    "preference": _schema(
        "What somebody prefers, such as subject Ada, name editor, value vim.",
        [["subject", "name"]],
        subject=_reference("contact"),
        name=_TEXT,
        value=_ANY,
    ),
    "project": _schema(
        "A body of work.",
        [["name"]],
        name=_TEXT,
        description=_TEXT,
        status=_STATUS,
        owner=_reference("contact"),
        starts_at=_WHEN,
        due=_WHEN,
    ),
    "task": _schema(
        "Something to do.",
        [],
        title=_TEXT,
        description=_TEXT,
        status=_STATUS,
        assignee=_ASSIGNEE,
        priority=_ANY,
        project=_reference("project"),
        due=_WHEN,
        completed_at=_WHEN,
    ),
    "transaction": _schema(
        "A movement of money.",
        [],
        amount=_MONEY,
        currency=_TEXT,
        date=_WHEN,
        memo=_TEXT,
        category=_TEXT,
        account=_TEXT,
        counterparty=_reference("company"),
        invoice=_reference("invoice"),
        status=_STATUS,
    ),
}
