"""Lists the fields in conflict, and who disagrees.

The database finds the entities that have any conflict. Which fields those are, and whose claims, is
in their state, so a page looks at a bounded number and says where to go on.
"""

from collections.abc import Iterator
from itertools import islice

from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1.snapshot_pb2 import Provenance
from neotoma_server.core.fields import MapField, shown_claims
from neotoma_server.core.limits import MAX_PAGE_SIZE
from neotoma_server.core.names import check_name, type_of
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.store import entities
from neotoma_server.store.entities import StoredEntity, add_cell
from neotoma_server.store.packing import unpack_cell

# An entity's ID, and a field.
_Place = tuple[str, str]


def list_conflicts(view: View, request: pb.ListConflictsRequest) -> pb.ListConflictsResponse:
    for name in ("field", "writer_name"):
        if text := getattr(request, name):
            check_name(text, name)
    types = view.readable_among([request.entity_type] if request.entity_type else [])
    tokens = PageTokens(tuple[str, str], view, request)
    fields = _fields_in_conflict(view, types, tokens.place() or ("", ""))
    looked_at: list[_Place] = []

    def matches() -> Iterator[tuple[_Place, pb.Conflict]]:
        for stored, name in islice(fields, MAX_PAGE_SIZE):
            looked_at.append((stored.entity_id, name))
            if request.field in ("", name):
                writers = _writer_names(view, stored, name)
                if request.writer_name in ("", *writers):
                    found = pb.Conflict(entity_id=stored.entity_id, field=name)
                    found.writer_names.extend(writers)
                    yield looked_at[-1], found

    response = pb.ListConflictsResponse()
    token = fill(response.conflicts, matches(), tokens, page_size_of(request.page_size))
    if not token and next(fields, None):
        token = tokens.token(looked_at[-1])
    response.next_page_token = token
    return response


def _fields_in_conflict(
    view: View, types: list[str] | None, after: _Place
) -> Iterator[tuple[StoredEntity, str]]:
    for entity_type in [None] if types is None else types:
        start = after
        if entity_type and after[0] and entity_type != type_of(after[0]):
            if entity_type < type_of(after[0]):
                continue
            start = "", ""
        for stored in entities.in_conflict(view.connection, view.space, entity_type, start[0]):
            if stored.is_spilled:
                for key, packed in view.cells(stored.entity_id).all_heads():
                    add_cell(stored.state, key, unpack_cell(packed))
            for name, field in sorted(stored.state.fields.items()):
                if field.in_conflict and (stored.entity_id, name) > start:
                    yield stored, name


def _writer_names(view: View, stored: StoredEntity, name: str) -> list[str]:
    head = stored.state.fields[name]
    if isinstance(head, MapField):
        head = view.with_fields(stored, [name]).fields[name]
    cells = head.parts.values() if isinstance(head, MapField) else [head]
    # A cell shows its value, and then the claims of its conflict.
    stamps = (claim.stamp for cell in cells for claim in islice(shown_claims(head, cell), 1, None))
    one_of_each = {stamp.writer: stamp.provenance for stamp in stamps}
    return sorted({Provenance.FromString(each).writer.name for each in one_of_each.values()})
