"""Observations that are checked and encoded, but not yet signed. `write` takes a list of them.

Facts and corrections claim values. Links, merges and the like are statements, which their latest
observation decides. Those hold no free text, so `write` stores a `reason` as a source, which the
observation cites.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from neotoma._client.field_settings import Settings, set_sequence, set_settings
from neotoma._client.values import (
    checked_entity_id,
    checked_flag,
    checked_integer,
    checked_text,
    checked_texts,
    entity_type_of,
    set_time,
    set_value,
)
from neotoma._protocol.errors import invalid
from neotoma._protocol.limits import MAX_OBSERVATION_FIELDS, MAX_VALUE_BYTES
from neotoma.v1 import observation_pb2
from neotoma.v1.observation_pb2 import Facts, Observation
from neotoma.v1.value_pb2 import Value

Removals = Mapping[str, Sequence[Any] | Set[Any]]


@dataclass(frozen=True, slots=True)
class ExternalActor:
    """The writer vouches for this. The server checks nothing about it."""

    provider: str
    id: str
    name: str | None = None
    # How the writer checked, such as "oauth".
    verified_by: str | None = None

    def __str__(self) -> str:
        account = f"{self.provider}:{self.id}"
        return f"{self.name} <{account}>" if self.name else account

    @classmethod
    def from_message(cls, message: observation_pb2.ExternalActor) -> Self:
        return cls(message.provider, message.id, message.name or None, message.verified_by or None)


def set_actor(target: observation_pb2.ExternalActor, actor: object) -> None:
    if not isinstance(actor, ExternalActor):
        raise invalid("on_behalf_of", "Expected a neotoma.ExternalActor.")
    target.SetInParent()
    target.provider = checked_text(actor.provider, "on_behalf_of.provider")
    target.id = checked_text(actor.id, "on_behalf_of.id")
    target.name = checked_text(actor.name or "", "on_behalf_of.name")
    target.verified_by = checked_text(actor.verified_by or "", "on_behalf_of.verified_by")


@dataclass(frozen=True, slots=True)
class Draft:
    observation: Observation
    # The key is minted when the draft is written, since it depends on the idempotency key.
    needs_new_key: bool = False
    # Earlier drafts of the same write, whose entities this one is about and links to.
    entity_of: "Draft | None" = None
    to_entity_of: "Draft | None" = None
    # Stored as a source when the draft is written, for the kinds that hold no free text.
    cited_reason: str = ""


def facts(
    type: str,
    fields: Mapping[str, Any] | None = None,
    *,
    key: str | None = None,
    entity_id: str | None = None,
    new: bool = False,
    remove: Removals | None = None,
    observed_at: datetime | None = None,
    source: str | None = None,
    locator: str | None = None,
    source_id: str | None = None,
    on_behalf_of: ExternalActor | None = None,
    reason: str | None = None,
    priority: int = 0,
    supersedes: Iterable[str] = (),
    based_on: Iterable[str] = (),
    expected_version: int | None = None,
) -> Draft:
    """Claims on some fields of one entity. A field left out says nothing; None clears it.

    The entity is named by `key`, by `entity_id`, by a `new` key, or else by its identifying fields.
    `based_on` lists the observations that these rest on, for `why`, `impact` and `stale`.
    """
    if (key is not None) + (entity_id is not None) + bool(new) > 1:
        raise invalid("", "Name the entity in one way only: by key, by ID, or as new.")
    observation = Observation(entity_type=checked_text(type, "type"))
    if key is not None:
        observation.key = checked_text(key, "key")
    if entity_id is not None:
        observation.entity_id = checked_text(entity_id, "entity_id")
    if observed_at is not None:
        set_time(observation.observed_at, observed_at, "observed_at")
    if source is not None:
        observation.source.name = checked_text(source, "source")
    if locator is not None:
        observation.source.locator = checked_text(locator, "locator")
    if source_id is not None:
        observation.source.source_id = checked_text(source_id, "source_id")
    if on_behalf_of is not None:
        set_actor(observation.on_behalf_of, on_behalf_of)
    if supersedes:
        observation.supersedes.extend(checked_texts(supersedes, "supersedes"))
    if based_on:
        observation.based_on.extend(checked_texts(based_on, "based_on"))
    if expected_version is not None:
        checked_integer(expected_version, "expected_version", 0, 2**63 - 1)
        observation.expected_version = expected_version
    statement = observation.facts
    statement.SetInParent()
    if priority:
        statement.priority = checked_integer(priority, "priority", -(2**31), 2**31 - 1)
    if reason is not None:
        statement.reason = checked_text(reason, "reason")
    if fields is not None:
        set_fields(statement.fields, fields, "fields")
        _check_sizes(statement)
    if remove is not None:
        _set_removals(statement, remove)
    return Draft(observation, new)


def correction(
    entity_id: str | Draft,
    fields: Mapping[str, Any],
    *,
    reason: str | None = None,
    observed_at: datetime | None = None,
    source: str | None = None,
    locator: str | None = None,
    source_id: str | None = None,
    on_behalf_of: ExternalActor | None = None,
    priority: int = 0,
    supersedes: Iterable[str] = (),
    based_on: Iterable[str] = (),
    expected_version: int | None = None,
) -> Draft:
    """Claims that outrank ordinary facts, on an entity that exists."""
    if not fields:
        raise invalid("fields", "A correction sets at least one field.")
    draft = about(entity_id, observed_at)
    claimed = facts(
        "",
        fields,
        source=source,
        locator=locator,
        source_id=source_id,
        on_behalf_of=on_behalf_of,
        reason=reason,
        priority=priority,
        supersedes=supersedes,
        based_on=based_on,
        expected_version=expected_version,
    ).observation
    draft.observation.correction.CopyFrom(claimed.facts)
    claimed.ClearField("facts")
    draft.observation.MergeFrom(claimed)
    return draft


def schema_patch(
    type: str,
    fields: Mapping[str, Settings | str] | None = None,
    *,
    identity: Iterable[Sequence[str]] = (),
    retire_identity: Iterable[Sequence[str]] = (),
    strict: bool | None = None,
    description: str | None = None,
    sequence: Settings | None = None,
    bookkeeping: bool | None = None,
) -> Draft:
    """A change to a type's schema. What it leaves out stays as it was.

    Each field has its settings, or just the name of its type. Each identity rule lists its fields.
    A `sequence` names the fields for its "group", "order", "text" and "speaker".
    Search and recall leave out a type that is `bookkeeping`.
    """
    observation = Observation(entity_type=checked_text(type, "type"))
    patch = observation.schema
    patch.SetInParent()
    for name, settings in _by_name(fields or {}, "fields").items():
        set_settings(
            patch.fields[checked_text(name, "fields")],
            {"type": settings} if isinstance(settings, str) else settings,
            f"fields.{name}",
        )
    for rules, retired in ((identity, False), (retire_identity, True)):
        for rule in rules:
            if not isinstance(rule, list | tuple):
                raise invalid("identity", 'Each rule is a list of fields, as in [["email"]].')
            patch.identity_rules.add(fields=checked_texts(rule, "identity"), retired=retired)
    if strict is not None:
        patch.strict = checked_flag(strict, "strict")
    if description is not None:
        patch.description = checked_text(description, "description")
    if sequence is not None:
        set_sequence(patch.sequence, sequence)
    if bookkeeping is not None:
        patch.bookkeeping = checked_flag(bookkeeping, "bookkeeping")
    return Draft(observation)


def about(entity: str | Draft, observed_at: datetime | None) -> Draft:
    """A draft with no statement yet, on an entity named by its ID or by an earlier draft."""
    if isinstance(entity, Draft):
        draft = Draft(Observation(entity_type=entity.observation.entity_type), entity_of=entity)
    else:
        draft = Draft(Observation(entity_type=entity_type_of(entity), entity_id=entity))
    if observed_at is not None:
        set_time(draft.observation.observed_at, observed_at, "observed_at")
    return draft


def set_fields(targets: Mapping[str, Value], fields: Mapping[str, Any], path: str) -> None:
    """`targets` is a protobuf map, which makes each entry when it is first named."""
    if len(_by_name(fields, path)) > MAX_OBSERVATION_FIELDS:
        description = f"An observation holds at most {MAX_OBSERVATION_FIELDS:,} fields."
        raise invalid(path, description, "LIMIT_EXCEEDED")
    for name, value in fields.items():
        set_value(targets[checked_text(name, path)], value, f"{path}.{name}")


def _check_sizes(statement: Facts) -> None:
    if statement.ByteSize() <= MAX_VALUE_BYTES:
        return
    for name, value in statement.fields.items():
        if (size_bytes := value.ByteSize()) > MAX_VALUE_BYTES:
            description = f"The value takes {size_bytes:,} bytes; the limit is 1 MiB."
            raise invalid(f"fields.{name}", description, "LIMIT_EXCEEDED")


def _set_removals(statement: Facts, remove: Removals) -> None:
    for name, elements in _by_name(remove, "remove").items():
        encoded = Value()
        set_value(encoded, elements, f"remove.{name}")
        if not encoded.HasField("list"):
            raise invalid(f"remove.{name}", "Expected a list of the elements to remove.")
        statement.removals[checked_text(name, "remove")].CopyFrom(encoded.list)


def _by_name(entries: object, field: str) -> Mapping[str, Any]:
    if not isinstance(entries, dict | Mapping):
        raise invalid(field, f"Expected a mapping by field name, not {type(entries).__name__}.")
    return entries


def link(
    from_id: str | Draft,
    kind: str,
    to_id: str | Draft,
    properties: Mapping[str, Any] | None = None,
    *,
    observed_at: datetime | None = None,
    reason: str | None = None,
    based_on: Iterable[str] = (),
) -> Draft:
    """A link. Each end is an entity's ID, or an earlier draft of the same write."""
    draft = _between("link", from_id, kind, to_id, observed_at, reason)
    draft.observation.based_on.extend(checked_texts(based_on or (), "based_on"))
    if properties is not None:
        set_fields(draft.observation.link.properties, properties, "properties")
    return draft


def unlink(
    from_id: str | Draft,
    kind: str,
    to_id: str | Draft,
    *,
    observed_at: datetime | None = None,
    reason: str | None = None,
) -> Draft:
    """The end of a link."""
    return _between("unlink", from_id, kind, to_id, observed_at, reason)


def retraction(
    entity_id: str,
    observation_id: str,
    *,
    observed_at: datetime | None = None,
    reason: str | None = None,
) -> Draft:
    """Withdraws facts or a correction. The entity is the one that the log records for them."""
    draft = _statement("retract", entity_id, observed_at, reason)
    draft.observation.retract.observation_id = checked_text(observation_id, "observation_id")
    return draft


def reinstatement(
    entity_id: str,
    observation_id: str,
    *,
    observed_at: datetime | None = None,
    reason: str | None = None,
) -> Draft:
    """Undoes a retraction. It names the retracted observation."""
    draft = _statement("reinstate", entity_id, observed_at, reason)
    draft.observation.reinstate.observation_id = checked_text(observation_id, "observation_id")
    return draft


def merge(
    from_id: str | Draft,
    into_id: str,
    *,
    observed_at: datetime | None = None,
    reason: str | None = None,
) -> Draft:
    """Makes one entity a member of another."""
    draft = _statement("merge", from_id, observed_at, reason)
    draft.observation.merge.into_entity_id = checked_entity_id(into_id, "into_id")
    return draft


def unmerge(
    entity_id: str, *, observed_at: datetime | None = None, reason: str | None = None
) -> Draft:
    """Takes an entity out of the one that it was merged into."""
    return _statement("unmerge", entity_id, observed_at, reason)


def deletion(
    entity_id: str | Draft, *, observed_at: datetime | None = None, reason: str | None = None
) -> Draft:
    """Hides an entity from lists, links and lookups."""
    return _statement("delete", entity_id, observed_at, reason)


def restoration(
    entity_id: str | Draft, *, observed_at: datetime | None = None, reason: str | None = None
) -> Draft:
    """Undoes a deletion."""
    return _statement("restore", entity_id, observed_at, reason)


def _statement(
    statement: str, entity: str | Draft, observed_at: datetime | None, reason: str | None
) -> Draft:
    draft = about(entity, observed_at)
    getattr(draft.observation, statement).SetInParent()
    return replace(draft, cited_reason=checked_text(reason or "", "reason"))


def _between(
    statement: str,
    from_id: str | Draft,
    kind: str,
    to_id: str | Draft,
    observed_at: datetime | None,
    reason: str | None,
) -> Draft:
    draft = _statement(statement, from_id, observed_at, reason)
    message = getattr(draft.observation, statement)
    message.kind = checked_text(kind, "kind")
    if isinstance(to_id, Draft):
        return replace(draft, to_entity_of=to_id)
    message.to_entity_id = checked_entity_id(to_id, "to_id")
    return draft
