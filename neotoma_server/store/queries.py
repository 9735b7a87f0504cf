"""Finds entities in the database, by filter and sort.

An entity's comparable texts always decide whether it matches a filter. An index only narrows the
candidates and gives their order, so adding one never changes an answer.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    and_,
    func,
    literal,
    or_,
    select,
    true,
    union_all,
)

from neotoma_server.core.index_entries import (
    absences_index,
    elements_index,
    values_index,
)
from neotoma_server.core.queries import (
    SORT_KEY_CHARACTERS,
    AllOf,
    AnyOf,
    Condition,
    Contains,
    Exists,
    Not,
    OneOf,
    Range,
    SortKey,
    Spelled,
    Within,
    holds_for_nothing,
    on_fields,
    passes,
    sort_key,
)
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import TEXT_FAMILY
from neotoma_server.store.bounded import chunks, in_keyset_order
from neotoma_server.store.conditions import Translation, comparable_of, has_doubt, sort_key_of
from neotoma_server.store.entities import (
    ENTITY_COLUMNS,
    CellReader,
    Status,
    StoredEntity,
    add_cell,
    stored_entity,
)
from neotoma_server.store.packing import unpack_cell
from neotoma_server.store.tables import IN_CONFLICT, entities, index_entries

# An entity's key for each field of the order, then its ID. The first is None if it lacks that
# field, or there is none.
Place = tuple[str | None, ...]
_AnySelect = Select[*tuple[Any, ...]]
# Columns to sort by, and whether each descends.
_Order = list[tuple[ColumnElement[Any], bool]]

_DOUBTFUL_ROWS_PER_QUERY = 500


@dataclass(frozen=True, slots=True)
class Selection:
    space: str
    # None means all.
    entity_types: Sequence[str] | None
    # That of the one type asked for; otherwise an empty one.
    schema: TypeSchema
    conditions: Sequence[Condition]
    only_conflicted: bool
    include_deleted: bool

    @property
    def has_doubt(self) -> bool:
        return has_doubt(self.conditions, self.include_deleted)

    def sql(self, surely: bool) -> ColumnElement[bool]:
        whole = AllOf(tuple(self.conditions))
        return Translation(self.space, self.include_deleted).sql(whole, surely)


def count(connection: Connection, selection: Selection) -> int:
    query = _matching(selection, _narrowing_index(selection), surely=True)
    sure = int(connection.execute(query.with_only_columns(func.count())).scalar_one())
    return sure + sum(1 for _ in _doubtful_matches(connection, selection))


def count_up_to(connection: Connection, selection: Selection, limit: int) -> int:
    query = _matching(selection, _narrowing_index(selection), surely=True)
    first = query.with_only_columns(entities.c.entity_id).limit(limit).subquery()
    sure = connection.scalar(select(func.count()).select_from(first)) or 0
    return sure + sum(1 for _ in islice(_doubtful_matches(connection, selection), limit - sure))


def matching_ids(connection: Connection, selection: Selection) -> list[str]:
    query = _matching(selection, _narrowing_index(selection), surely=True)
    sure = connection.scalars(query.with_only_columns(entities.c.entity_id))
    return [*sure, *_doubtful_matches(connection, selection)]


def matching_among(connection: Connection, selection: Selection, ids: Iterable[str]) -> set[str]:
    """Those of the entities that are live and meet the conditions, whatever their type."""
    has_doubt = selection.has_doubt
    query = select(*ENTITY_COLUMNS if has_doubt else [entities.c.entity_id], entities.c.status)
    query = query.where(entities.c.space == selection.space, selection.sql(surely=False))
    return {
        row.entity_id
        for chunk in chunks(ids)
        for row in connection.execute(query.where(entities.c.entity_id.in_(chunk))).all()
        if row.status == Status.LIVE and (not has_doubt or _passes(connection, selection, row))
    }


def page(
    connection: Connection,
    selection: Selection,
    keys: Sequence[SortKey],
    after: Place | None,
    limit: int,
) -> list[tuple[Place, StoredEntity]]:
    """Entities that have the first key's field come first; then the rest. It may be empty."""
    (field, descending), *others = keys
    ties: _Order = [
        (func.coalesce(sort_key_of(k.field), k.of_absence), k.descending) for k in others
    ]
    found: list[tuple[Place, StoredEntity]] = []
    if field and (after is None or after[0] is not None):
        query, key, entity_id = _by_sort_key(selection, field, descending, after)
        order = [(key, descending), *ties, (entity_id, descending)]
        found += islice(_in_order(connection, selection, query, order, after, limit), limit)
        after = None
    if (room := limit - len(found)) and not _needs(selection, field):
        if field:
            lacks_field = Exists(field, wanted=False)
            selection = replace(selection, conditions=[lacks_field, *selection.conditions])
        index = _narrowing_index(selection)
        entity_id = entities.c.entity_id if index is None else index_entries.c.entity_id
        query, order = _matching(selection, index), [*ties, (entity_id, descending)]
        rest = _in_order(connection, selection, query, order, after and after[1:], room)
        found += (((None, *place), stored) for place, stored in islice(rest, room))
    return found


def _needs(selection: Selection, field: str) -> bool:
    return any(
        {each.field for each in on_fields([condition])} == {field}
        and not holds_for_nothing(condition)
        for condition in selection.conditions
    )


def _in_order(
    connection: Connection,
    selection: Selection,
    query: _AnySelect,
    order: _Order,
    after: Place | None,
    size: int,
) -> Iterator[tuple[Place, StoredEntity]]:
    """The rows that match, of those that may. They are fetched as they are taken."""
    has_doubt = selection.has_doubt
    query = query.add_columns(*(column.label(None) for column, _ in order[:-1]))
    while True:
        rows = connection.execute(_sorted_after(query, order, after).limit(size)).all()
        for row in rows:
            after = (*row[len(ENTITY_COLUMNS) :], row[0])
            if not has_doubt or _passes(connection, selection, row):
                yield after, stored_entity(row)
        if len(rows) < size:
            return
        size = max(size, _DOUBTFUL_ROWS_PER_QUERY)


def _sorted_after(query: _AnySelect, order: _Order, after: Place | None) -> _AnySelect:
    columns, directions = zip(*order, strict=True)
    if len(set(directions)) == 1:
        return in_keyset_order(query, columns, after, directions[0])
    if after is not None:
        ways = []
        ties: list[ColumnElement[bool]] = []
        for (column, descending), last in zip(order, map(literal, after), strict=True):
            ways.append(and_(*ties, column < last if descending else column > last))
            ties.append(column == last)
        # The first term adds nothing, but an index can seek by it.
        first = columns[0] <= after[0] if directions[0] else columns[0] >= after[0]
        query = query.where(first, or_(*ways))
    return query.order_by(
        *(column.desc() if descending else column for column, descending in order)
    )


def _doubtful_matches(connection: Connection, selection: Selection) -> Iterator[str]:
    """The IDs of the matches that the database is not sure of."""
    if selection.has_doubt:
        query = _matching(selection, _narrowing_index(selection))
        query = query.where(selection.sql(surely=True).is_not(true()))
        order: _Order = [(entities.c.entity_id, False)]
        found = _in_order(connection, selection, query, order, None, _DOUBTFUL_ROWS_PER_QUERY)
        yield from (stored.entity_id for _, stored in found)


def _passes(connection: Connection, selection: Selection, row: Row[*tuple[Any, ...]]) -> bool:
    stored = stored_entity(row)
    if stored.is_spilled:
        reader = CellReader(connection, selection.space, stored.entity_id)
        for field in {each.field for each in on_fields(selection.conditions)}:
            for key, packed in reader.in_order(only_field=field):
                add_cell(stored.state, key, unpack_cell(packed))
    return passes(selection.conditions, stored.state)


def _by_sort_key(
    selection: Selection, field: str, descending: bool, after: Place | None
) -> tuple[_AnySelect, ColumnElement[str], ColumnElement[str]]:
    """The matches that have the field, and the columns of their sort key and their ID."""
    if _narrowing_index(selection, ranges=False) is None and _is_indexed(selection, field):
        bounds = _bounds(selection, field, after[0] if after else None, descending)
        name = values_index(selection.schema.entity_type, field)
        query = _matching(selection, and_(index_entries.c.index_name == name, *bounds))
        return query, index_entries.c.key, index_entries.c.entity_id
    query = _matching(selection, _narrowing_index(selection))
    return query.where(comparable_of(field).is_not(None)), sort_key_of(field), entities.c.entity_id


def _is_indexed(selection: Selection, field: str) -> bool:
    # Only live entities have entries.
    return field in selection.schema.indexed and not selection.include_deleted


def _narrowing_index(selection: Selection, ranges: bool = True) -> ColumnElement[bool] | None:
    """Entries that every match has exactly one of, preferring an equality to a range or absence."""
    for kinds in [OneOf | Contains, *[Exists | Range] * ranges]:
        for condition in selection.conditions:
            if isinstance(condition, kinds) and (found := _entries(selection, condition)):
                if isinstance(condition, Range):
                    name = values_index(selection.schema.entity_type, condition.field)
                    bounds = _bounds(selection, condition.field)
                    return and_(index_entries.c.index_name == name, *bounds)
                return found[0]
    return None


def _entries(selection: Selection, condition: Condition) -> list[ColumnElement[bool]]:
    """Runs of entries, in one of which every match is. Empty if no index serves the condition."""
    match condition:
        case AnyOf():
            each = [_entries(selection, part) for part in condition.parts]
            return [run for runs in each for run in runs] if all(each) else []
        case AllOf():
            narrowed = replace(selection, conditions=condition.parts)
            if (index := _narrowing_index(narrowed)) is not None:
                return [index]
            return next(filter(None, (_entries(selection, p) for p in condition.parts)), [])
        case Not():
            return []
    if not _is_indexed(selection, condition.field):
        return []
    place, key = (selection.schema.entity_type, condition.field), index_entries.c.key
    keys: ColumnElement[bool]
    match condition:
        case OneOf(wanted=True):
            name, keys = values_index(*place), key.in_(sorted(set(map(sort_key, condition.texts))))
        case Contains(substring=None):
            name, keys = elements_index(*place), key == sort_key(condition.member)
        case Exists(wanted=False):
            name, keys = absences_index(*place), key == ""
        case Range():
            name = values_index(*place)
            start, end = (b[:SORT_KEY_CHARACTERS] for b in (condition.start, condition.end))
            keys = and_(key >= start, key <= end)
        case Spelled():
            # It starts with a sign, a point or a digit.
            name, keys = (
                values_index(*place),
                and_(key >= TEXT_FAMILY + "+", key < TEXT_FAMILY + ":"),
            )
        case Within(condition=OneOf() | Range() | Contains() | Within() as inner) if (
            not holds_for_nothing(inner)
        ):
            name, keys = elements_index(*place), key == sort_key(TEXT_FAMILY + inner.field)
        case _:
            return []
    return [and_(index_entries.c.index_name == name, keys)]


def _bounds(
    selection: Selection, field: str, last_key: str | None = None, descending: bool = False
) -> list[ColumnElement[bool]]:
    """Only the tightest on each side, since SQLite seeks by one and filters by the rest."""
    ranges = [c for c in selection.conditions if isinstance(c, Range) and c.field == field]
    if not ranges:
        return []
    starts, ends = [c.start for c in ranges], [c.end for c in ranges]
    if last_key is not None:
        (ends if descending else starts).append(last_key)
    start, end = max(starts)[:SORT_KEY_CHARACTERS], min(ends)[:SORT_KEY_CHARACTERS]
    return [index_entries.c.key >= start, index_entries.c.key <= end]


def _matching(
    selection: Selection, index: ColumnElement[bool] | None, surely: bool = False
) -> _AnySelect:
    """The entities that may match, or else those that surely do."""
    query = select(*ENTITY_COLUMNS).where(entities.c.space == selection.space)
    if index is not None:
        # Only live entities of the one type are in the index.
        query = query.select_from(index_entries).join(
            entities, entities.c.entity_id == index_entries.c.entity_id
        )
        query = query.where(index_entries.c.space == selection.space, index)
    else:
        shown = [Status.LIVE.value, *[Status.DELETED.value] * selection.include_deleted]
        query = query.select_from(entities).where(entities.c.status.in_(shown))
        if selection.entity_types is not None:
            query = query.where(entities.c.entity_type.in_(selection.entity_types))
        if runs := _entries(selection, AllOf(tuple(selection.conditions))):
            # An entity may be in several runs, so these cannot be joined.
            ids = select(index_entries.c.entity_id).where(index_entries.c.space == selection.space)
            query = query.where(entities.c.entity_id.in_(union_all(*map(ids.where, runs))))
    if selection.only_conflicted:
        query = query.where(IN_CONFLICT)
    return query.where(selection.sql(surely))
