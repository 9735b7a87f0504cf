"""How an entity differs between two moments."""

from collections.abc import Iterator

from neotoma.v1 import history_service_pb2 as pb
from neotoma.v1 import snapshot_pb2
from neotoma_server.core.claims import Claim
from neotoma_server.core.fields import (
    HEAD,
    FieldState,
    MapField,
    SetField,
    map_key_of,
    shown_parts,
)
from neotoma_server.read.entities import describe
from neotoma_server.read.paging import PageTokens, fill, page_size_of
from neotoma_server.read.past import Moment, Past, moment_of
from neotoma_server.read.view import View

# A field, a part, and whether the part is an element of a set.
_Key = tuple[str, str, bool]


def diff_entity(view: View, request: pb.DiffEntityRequest) -> pb.DiffEntityResponse:
    present = view.survivor(request.entity_id)
    tokens = PageTokens(tuple[list[Moment], _Key], view, request)
    moments, start = tokens.place() or (
        [moment_of(view, request.before), moment_of(view, request.after)],
        ("", HEAD, False),
    )
    response = pb.DiffEntityResponse()
    sides = []
    for moment, snapshot in zip(moments, (response.before, response.after), strict=True):
        stored = Past(view, moment).version_of(request.entity_id, present)
        if stored:
            describe(snapshot, stored)
        sides.append(view.with_fields(stored, None).fields if stored else {})
    differences = (((moments, key), found) for key, found in _differences(*sides) if key > start)
    size = page_size_of(request.page_size)
    response.next_page_token = fill(response.differences, differences, tokens, size)
    return response


def _differences(
    before: dict[str, FieldState], after: dict[str, FieldState]
) -> Iterator[tuple[_Key, pb.Difference]]:
    for name in sorted(before.keys() | after.keys()):
        old, new = _shown(name, before.get(name)), _shown(name, after.get(name))
        for key in sorted(old.keys() | new.keys()):
            if key in old and key in new and old[key].value == new[key].value:
                continue
            difference = pb.Difference(field=name, is_element=key[2])
            for claims, side in ((old, difference.before), (new, difference.after)):
                if key in claims:
                    _render(side, claims[key], key)
            yield key, difference


def _shown(name: str, field: FieldState | None) -> dict[_Key, Claim]:
    if field is None:
        return {}
    shown = {}
    for part, value in shown_parts(field):
        if isinstance(field, SetField):
            shown[name, part, True] = Claim(field.parts[part].stamp, value)
        elif isinstance(field, MapField):
            shown[name, part, False] = field.parts[part].winner
    # A set or a map is a value of its own only while it has no parts to show.
    return shown or {(name, HEAD, False): field.winner}


def _render(side: snapshot_pb2.Claim, claim: Claim, key: _Key) -> None:
    side.value.MergeFromString(claim.value)
    side.provenance.MergeFromString(claim.stamp.provenance)
    if key[1] != HEAD and not key[2]:
        side.map_key = map_key_of(key[1])
