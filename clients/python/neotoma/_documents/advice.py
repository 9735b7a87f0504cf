"""The call that mends what a write's reply warns of, as each interface spells it.

The server says what happened, in words that suit every client. A spelling says what to do next.
"""

from __future__ import annotations

from collections.abc import Mapping
from string import Template
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from neotoma import ObservationResult, WriteResult
    from neotoma._documents.results import Document

# By kind of warning, and "forked" for a possible duplicate.
Spelling = Mapping[str, str]

COMMAND: Spelling = {
    "forked": "If they are the same, join them: neotoma merge $id $other",
    "entities_fused": "If they are two, part them: neotoma split $observation --new",
    "entity_empty": "To remove it: neotoma delete $id",
    "one_element": "For several, name the field for each: $field=a $field=b",
    "not_delivered": "To deliver a message: neotoma send TEXT --to NAME",
}
MCP: Spelling = {
    "forked": 'If they are the same, join them: merge {"id":"$id","into":"$other"}',
    "entities_fused": (
        'If they are two, part them: split {"observation_ids":["$observation"]}. '
        'A "key" for each keeps them apart.'
    ),
    "entity_empty": 'To remove it: retract {"id":"$id"}',
    "one_element": 'For several, give an array: {"$field":["a","b"]}',
    "not_delivered": "`send` delivers a message.",
}
_WRITE = (
    'POST /rpc/WriteService/Write {"plain":{"observations":[{"entity_type":"$type",'
    '"entity_id":"$id",%s}]}}'
)
HTTP: Spelling = {
    "forked": "If they are the same, join them: " + _WRITE % '"merge":{"into_entity_id":"$other"}',
    "entities_fused": (
        'If they are two, store this one again with a "key" of its own, and withdraw it here: '
        + _WRITE % '"retract":{"observation_id":"$observation"}'
    ),
    "entity_empty": "To remove it: " + _WRITE % '"delete":{}',
    "one_element": MCP["one_element"],
    "not_delivered": 'To deliver a message, give "to" the IDs of participants.',
}


def advice(result: ObservationResult, spelling: Spelling) -> list[str]:
    cases = [("forked", {"other": other}) for other in result.possible_duplicates[:1]]
    cases += [(each.kind, {"field": "".join(each.fields[:1])}) for each in result.warnings]
    names = {
        "id": result.entity_id,
        "type": result.entity_id.rpartition("_")[0],
        "observation": result.observation_id,
    }
    return [
        Template(spelling[kind]).substitute(names | more)
        for kind, more in cases
        if kind in spelling
    ]


def with_advice(document: Document, result: WriteResult, spelling: Spelling) -> Document:
    """The write's JSON, with "advice" in each of its results."""
    pairs = zip(document["results"], result.results, strict=True)
    return document | {"results": [each | {"advice": advice(of, spelling)} for each, of in pairs]}
