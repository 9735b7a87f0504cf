"""Which entities a query covers, for one caller: its types, its conditions, and their targets."""

from collections.abc import Iterable, Sequence

from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.value_pb2 import Value
from neotoma_server.access.grants import Caller, closed_to_guests
from neotoma_server.core.errors import Refusal
from neotoma_server.core.filters import conditions_of
from neotoma_server.core.identity import identifying_text
from neotoma_server.core.limits import MAX_REFERENCE_SPELLINGS
from neotoma_server.core.names import type_of
from neotoma_server.core.queries import Condition, Refers, on_fields
from neotoma_server.core.references import Reference, keys_that_may_refer_to, references_in
from neotoma_server.core.schemas import Catalog, TypeSchema
from neotoma_server.core.values import comparable
from neotoma_server.read.identifiers import resolve_references
from neotoma_server.read.indexes import indexes_of
from neotoma_server.read.past import Past
from neotoma_server.read.view import View
from neotoma_server.store import entries
from neotoma_server.store.history import Moment
from neotoma_server.store.queries import Selection


def selection_of(
    view: View, catalog: Catalog, query: pb.Query, sort_fields: Iterable[str] = ()
) -> Selection:
    types = view.readable_among([query.entity_type] if query.entity_type else [])
    schema = catalog.schema(query.entity_type if types else "")
    conditions = conditions_for(view, query.filters, schema)
    if view.caller.is_guest:
        used = {*sort_fields, *(each.field for each in on_fields(conditions))} - {""}
        _check_guest_query(view.caller, query, used, types or [])
    return Selection(
        view.space, types, schema, conditions, query.only_conflicted, query.include_deleted
    )


def conditions_for(view: View, filters: Sequence[pb.Filter], schema: TypeSchema) -> list[Condition]:
    # What a text links to would tell a guest of identifiers that it cannot see.
    return conditions_of(filters, schema, None if view.caller.is_guest else _Links(view, schema))


def _check_guest_query(caller: Caller, query: pb.Query, used: set[str], types: list[str]) -> None:
    """A filter or a sort on a hidden field would give its values away."""
    if query.only_conflicted or query.include_deleted:
        raise closed_to_guests("Guests see neither conflicts nor deleted entities.")
    if any(used.difference(caller.visible_fields(name) or used) for name in types):
        raise closed_to_guests("Guests may filter and sort only by the fields that they can see.")


class _Links:
    """Finds every way in which a field refers to the entities that some values mean now."""

    def __init__(self, view: View, schema: TypeSchema) -> None:
        self._view = view
        self._schema = schema
        self._room = MAX_REFERENCE_SPELLINGS

    def __call__(self, field: str, values: Sequence[Value]) -> tuple[Refers | None, list[Value]]:
        given = [next(references_in(field, value, self._schema), None) for value in values]
        meant = self._resolved(set(filter(None, given)))
        others = [value for value, each in zip(values, given, strict=True) if each not in meant]
        return self._referring(field, set(meant.values())) if meant else None, others

    def _referring(self, field: str, targets: set[str]) -> Refers:
        view = self._view
        ids: set[str] = set()
        keys: set[str] = set()
        aliases: set[str] = set()
        names: set[Reference] = set()
        for entity_id, stored in view.survivors(targets).items():
            schema = view.schema_of(entity_id)
            state = view.with_heads(stored, schema.identifying_fields)
            ids |= {entity_id, *state.merged_ids}
            keys |= keys_that_may_refer_to(entity_id, state, schema)
            # Deleted entities and the past have no entries to show how they wrote it.
            own = map(identifying_text, filter(None, map(state.scalar, schema.identifying_fields)))
            aliases.update(state.aliases.values())
            known = filter(None, (*state.keys, *own, *state.aliases.values()))
            names |= {Reference(type_of(entity_id), text=text) for text in known}
        self._take(len(keys))
        written = entries.reference_texts(view.connection, view.space, keys, field, self._room + 1)
        self._take(len(written))
        if self._schema.entity_type:
            names = {n for n in names if n.target_type == self._schema.reference_types.get(field)}
        names |= {Reference(name, text=t) for name in set(map(type_of, targets)) for t in written}
        # The same key covers texts that mean another entity, or several.
        texts = {ref.text for ref, to in self._resolved(names).items() if to in targets}
        values = [*(Value(reference=each) for each in ids), *(Value(text=t) for t in texts)]
        if field in self._schema.reference_types or not self._schema.entity_type:
            values += (Value(text=each) for each in ids)
        details = frozenset({"", *texts.intersection(written)})
        comparables = frozenset(map(comparable, values))
        return Refers(field, frozenset(keys), details, comparables, frozenset(aliases & texts))

    def _resolved(self, references: set[Reference]) -> dict[Reference, str]:
        now = Past(self._view, Moment(self._view.head.position))
        return resolve_references(indexes_of(now), references) if references else {}

    def _take(self, count: int) -> None:
        self._room -= count
        if self._room < 0:
            raise Refusal(
                reasons.ERROR_REASON_LIMIT_EXCEEDED,
                f"The entities that a query refers to may have at most {MAX_REFERENCE_SPELLINGS} "
                "IDs and names in all. Ask for fewer at a time.",
            )
