"""Likely reasons why a query finds less than was meant.

Each note comes from queries that the caller could have made itself, so it reveals nothing more. A
type that may not be read gets the same note as one that does not exist.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import islice

from neotoma.v1 import entity_service_pb2 as pb
from neotoma_server.core import values
from neotoma_server.core.errors import quoted
from neotoma_server.core.filters import RANGE_SIGNS, Term, has_declared_type, terms_of
from neotoma_server.core.limits import MAX_COUNTED_PER_TYPE, MAX_QUERY_NOTES
from neotoma_server.core.queries import (
    HIGHEST,
    Condition,
    Exists,
    Not,
    Range,
    SortKey,
    Spelled,
    Within,
    all_of,
    any_of,
    whole_field,
)
from neotoma_server.core.spellings import Spelling
from neotoma_server.read.listing import check_sort_fields
from neotoma_server.read.selections import selection_of
from neotoma_server.read.view import View
from neotoma_server.store import entities, queries
from neotoma_server.store.queries import Selection

_Path = tuple[str, ...]

# The nearest name is sought among the fields of this many entities, and of the schema.
_SAMPLE_SIZE = 100
_KINDS = {
    values.NUMBER_FAMILY: "a number",
    values.TIME_FAMILY: "a time",
    values.TEXT_FAMILY: "text",
    values.LIST_FAMILY: "a list",
    values.MAP_FAMILY: "a map",
    "b": "true or false",
    "r": "a reference",
}
_SPELLINGS = {
    values.NUMBER_FAMILY: [Spelling.NUMBER],
    values.TIME_FAMILY: [Spelling.LOCAL_TIME, Spelling.ZONED_TIME],
}
_EQUALITIES = (pb.OPERATOR_EQUAL, pb.OPERATOR_NOT_EQUAL, pb.OPERATOR_IN)


def explain_query(view: View, request: pb.ExplainQueryRequest) -> pb.ExplainQueryResponse:
    query = request.query
    check_sort_fields(request.sort_fields)
    selection = selection_of(view, view.catalog, query, request.sort_fields)
    survey = _Survey(view, replace(selection, conditions=[], only_conflicted=False))
    if not survey.has_any():
        return pb.ExplainQueryResponse(notes=_about_type(view, query.entity_type, selection))
    notes = survey.notes(list(terms_of(query.filters)), request.sort_fields)
    return pb.ExplainQueryResponse(notes=dict.fromkeys(islice(notes, MAX_QUERY_NOTES)))


def _about_type(view: View, name: str, selection: Selection) -> Iterator[str]:
    if not name or view.caller.is_guest or selection.schema.is_defined:
        return
    readable = filter(view.caller.may_read, entities.entity_types(view.connection, view.space))
    in_use = (t for t in readable if entities.count_live(view.connection, view.space, t, 1))
    scope = "" if view.caller.readable_types() is None else " that this key may read"
    yield f"There are no entities of the type {quoted(name)}{scope}.{_nearest(name, in_use)}"


def _nearest(name: str, names: Iterable[str]) -> str:
    by_folded = {each.casefold(): each for each in sorted(names) if each != name}
    found = get_close_matches(name.casefold(), by_folded, n=1)
    return f" The nearest is {quoted(by_folded[found[0]])}." if found else ""


def _of_family(field: str, family: str) -> Range:
    return Range(field, family, chr(ord(family) + 1))


class _Survey:
    """Asks about all the entities that a query chooses among."""

    def __init__(self, view: View, everything: Selection) -> None:
        self._view = view
        self._everything = everything
        self._schema = everything.schema
        self._noun = everything.schema.entity_type or "entity"

    def has_any(self) -> bool:
        return bool(queries.count_up_to(self._view.connection, self._everything, 1))

    def notes(self, terms: list[Term], sort_fields: Sequence[str]) -> Iterator[str]:
        # `a.b` may be asked for both as one name and as a path. It is enough that one exists.
        paths: dict[str, set[_Path]] = defaultdict(set)
        for path in (*(term.path for term in terms), *((field,) for field in sort_fields)):
            paths[".".join(path)].add(path)
        known = {path for each in paths.values() for path in each if self._exists(path)}
        for name, each in paths.items():
            if known.isdisjoint(each):
                nearest = _nearest(name, self._names(max(each, key=len)))
                yield f"No {self._noun} has the field {quoted(name)}.{nearest}"
        for term in terms:
            if term.path in known and term.filter.values:
                yield from self._about_kinds(term)
        for field in sort_fields:
            if not has_declared_type(self._schema, field) and self._has_only_numerals(field):
                yield f"{quoted(field)} holds numbers as text, so 10 sorts before 9."

    def _count(self, path: _Path, condition: Condition, limit: int = 1) -> int:
        for name in reversed(path[:-1]):
            condition = Within(name, condition)
        selection = replace(self._everything, conditions=[condition])
        return queries.count_up_to(self._view.connection, selection, limit)

    def _exists(self, path: _Path) -> bool:
        is_declared = len(path) == 1 and path[0] in self._schema.fields
        return is_declared or bool(self._count(path, Exists(path[-1], True)))

    def _has_only_numerals(self, field: str) -> bool:
        numeral = Spelled(field, Spelling.NUMBER)
        other = all_of(_of_family(field, values.TEXT_FAMILY), Not(numeral))
        return not self._count((field,), other) and bool(self._count((field,), numeral))

    def _names(self, path: _Path) -> set[str]:
        """Fields, and the paths that begin as this one does."""
        view, by_id = self._view, [SortKey("", False)]
        names = set(self._schema.fields)
        if visible := view.caller.visible_fields(self._schema.entity_type):
            names.intersection_update(visible)
        for _, stored in queries.page(view.connection, self._everything, by_id, None, _SAMPLE_SIZE):
            visible = view.caller.visible_fields(view.schema_of(stored.entity_id).entity_type)
            for name, field in stored.state.fields.items():
                value, depth = whole_field(field), 1
                if name not in (visible or [name]) or value.HasField("null"):
                    continue
                names.add(name)
                while len(path) > depth and (entries := value.map.entries):
                    start = ".".join([name, *path[1:depth]])
                    names.update(f"{start}.{key}" for key in entries)
                    if path[depth] not in entries:
                        break
                    value, depth = entries[path[depth]], depth + 1
        return names

    def _about_kinds(self, term: Term) -> Iterator[str]:
        """A range says what it left out. An equality does only if it can match nothing at all."""
        path, field, operator = term.path, term.path[-1], term.filter.operator
        if operator not in (*RANGE_SIGNS, *_EQUALITIES):
            return
        families = {values.comparable(value)[0] for value in term.filter.values}
        alike: list[Condition] = [_of_family(field, family) for family in sorted(families)]
        if term.is_lenient and (len(path) > 1 or not has_declared_type(self._schema, field)):
            alike += (Spelled(field, each) for f in families for each in _SPELLINGS.get(f, ()))
        if operator in _EQUALITIES:
            may_link = term.is_lenient and (
                "r" in families or field in self._schema.reference_types
            )
            if may_link or self._count(path, any_of(*alike)):
                return
        # As ranges, so that an index can find them.
        edges = ["", *(e for f in sorted(families) for e in (f, chr(ord(f) + 1))), HIGHEST]
        gaps = (Range(field, *gap) for gap in zip(edges[::2], edges[1::2], strict=True))
        unlike = all_of(any_of(*gaps), Not(any_of(*alike)))
        if count := self._count(path, unlike, MAX_COUNTED_PER_TYPE + 1):
            found = [f for f in _KINDS if self._count(path, all_of(_of_family(field, f), unlike))]
            yield _left_out(".".join(path), count, found, sorted(families))


def _left_out(name: str, count: int, found: list[str], wanted: list[str]) -> str:
    number = f"over {MAX_COUNTED_PER_TYPE:,}" if count > MAX_COUNTED_PER_TYPE else f"{count:,}"
    held, given = (" or ".join(_KINDS[family] for family in each) for each in (found, wanted))
    advice = " Use `contains` for its elements." * (values.LIST_FAMILY in found)
    entities = "entity" if count == 1 else "entities"
    return (
        f"In {number} {entities}, {quoted(name)} is {held}, which cannot be compared with "
        f"{given}.{advice}"
    )
