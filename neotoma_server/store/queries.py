"""Finds entities in the database: by filter and sort, or by their entries in an index.

An entity's comparable texts always decide whether it matches a filter. An index only narrows the
candidates and gives their order, so adding one never changes an answer. Identifiers, references,
dates and messages are entries of the same table, and only live entities have any.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    and_,
    bindparam,
    case,
    exists,
    func,
    or_,
    select,
)

from neotoma_server.core.fields import HEAD
from neotoma_server.core.index_entries import (
    IDENTIFIERS,
    REFERENCES,
    SUBMITTED,
    absences_index,
    elements_index,
    values_index,
)
from neotoma_server.core.queries import (
    COLLECTION_FAMILIES,
    SORT_KEY_CHARACTERS,
    Condition,
    Contains,
    Exists,
    OneOf,
    Range,
    sort_key,
)
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import TEXT_FAMILY, member_token, shortened
from neotoma_server.store.bounded import chunks, in_keyset_order, type_in
from neotoma_server.store.entities import ENTITY_COLUMNS, Status, StoredEntity, stored_entity
from neotoma_server.store.tables import IN_CONFLICT, cells, entities, index_entries

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# An entity's sort key, or None if it lacks the sort field or there is none; then its ID.
Place = tuple[str | None, str]
_AnySelect = Select[*tuple[Any, ...]]

_HOLDERS = (
    select(index_entries.c.key, index_entries.c.entity_id)
    .where(
        index_entries.c.space == bindparam("space"),
        index_entries.c.index_name == IDENTIFIERS,
        index_entries.c.key.in_(bindparam("keys", expanding=True)),
    )
    .order_by(index_entries.c.key, index_entries.c.entity_id)
    .limit(bindparam("limit"))
)
_HOLDERS_BY_ID = (
    _HOLDERS.with_only_columns(index_entries.c.entity_id)
    .where(index_entries.c.entity_id > bindparam("after"))
    .distinct()
    .order_by(None)
    .order_by(index_entries.c.entity_id)
)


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


class Referrer(NamedTuple):
    entity_id: str
    field: str
    key: str
    # The text by which it refers, unless that is an ID.
    detail: str


def comparables_members(comparables: Mapping[str, str]) -> dict[str, str]:
    return {_member_name(name): text for name, text in comparables.items()}


def comparables_document(comparables: Mapping[str, str]) -> str:
    return msgspec.json.encode(comparables_members(comparables)).decode()


@lru_cache(maxsize=4096)
def _member_name(field: str) -> str:
    # A JSON path cannot spell every name.
    return field if _PLAIN_NAME.fullmatch(field) else "~" + field.encode().hex()


def count(connection: Connection, selection: Selection) -> int:
    query = _matching(selection, _narrowing_index(selection))
    return int(connection.execute(query.with_only_columns(func.count())).scalar_one())


def matching_ids(connection: Connection, selection: Selection) -> list[str]:
    query = _matching(selection, _narrowing_index(selection))
    return list(connection.scalars(query.with_only_columns(entities.c.entity_id)))


def matching_among(connection: Connection, selection: Selection, ids: Iterable[str]) -> set[str]:
    """Those of the entities that are live and meet the conditions, whatever their type."""
    query = select(entities.c.entity_id, entities.c.status).where(
        entities.c.space == selection.space, *map(_sql, selection.conditions)
    )
    return {
        entity_id
        for chunk in chunks(ids)
        for entity_id, status in connection.execute(query.where(entities.c.entity_id.in_(chunk)))
        if status == Status.LIVE
    }


def page(
    connection: Connection,
    selection: Selection,
    sort_field: str,
    descending: bool,
    after: Place | None,
    limit: int,
) -> list[tuple[Place, StoredEntity]]:
    """Entities that have the sort field come first, by it; then the rest, by ID."""
    found: list[tuple[Place, StoredEntity]] = []
    if sort_field and (after is None or after[0] is not None):
        query = _by_sort_key(selection, sort_field, descending, after).limit(limit)
        found = [((row[-1], row[0]), stored_entity(row)) for row in connection.execute(query)]
        after = None
    needs_field = any(c.field == sort_field and not c.holds(None) for c in selection.conditions)
    if len(found) < limit and not needs_field:
        if sort_field:
            lacks_field = Exists(sort_field, wanted=False)
            selection = replace(selection, conditions=[lacks_field, *selection.conditions])
        index = _narrowing_index(selection)
        query = _matching(selection, index)
        entity_id = entities.c.entity_id if index is None else index_entries.c.entity_id
        query = in_keyset_order(query, [entity_id], after and after[1:], descending)
        rows = connection.execute(query.limit(limit - len(found)))
        found += [((None, row[0]), stored_entity(row)) for row in rows]
    return found


def _by_sort_key(
    selection: Selection, field: str, descending: bool, after: Place | None
) -> _AnySelect:
    index = _narrowing_index(selection, ranges=False)
    columns: list[ColumnElement[Any]]
    if index is None and _is_indexed(selection, field):
        bounds = _bounds(selection, field, after and after[0], descending)
        name = values_index(selection.schema.entity_type, field)
        query = _matching(selection, and_(index_entries.c.index_name == name, *bounds))
        columns = [index_entries.c.key, index_entries.c.entity_id]
    else:
        text = _comparable(field)
        query = _matching(selection, _narrowing_index(selection)).where(text.is_not(None))
        family = func.substr(text, 1, 1)
        key = case(
            (family.in_(COLLECTION_FAMILIES), family),
            else_=func.substr(text, 1, SORT_KEY_CHARACTERS),
        )
        columns = [key, entities.c.entity_id]
    return in_keyset_order(query.add_columns(columns[0]), columns, after, descending)


def _is_indexed(selection: Selection, field: str) -> bool:
    # Only live entities have entries.
    return field in selection.schema.indexed and not selection.include_deleted


def _narrowing_index(selection: Selection, ranges: bool = True) -> ColumnElement[bool] | None:
    """Entries that every match has exactly one of, preferring an equality to a range or absence."""
    entity_type, name, key = (
        selection.schema.entity_type,
        index_entries.c.index_name,
        index_entries.c.key,
    )
    usable = [c for c in selection.conditions if _is_indexed(selection, c.field)]
    for condition in usable:
        if isinstance(condition, OneOf) and condition.wanted:
            keys = sorted(set(map(sort_key, condition.texts)))
            return and_(name == values_index(entity_type, condition.field), key.in_(keys))
        if isinstance(condition, Contains) and condition.substring is None:
            index_name = elements_index(entity_type, condition.field)
            return and_(name == index_name, key == sort_key(condition.member))
    for condition in usable if ranges else ():
        if isinstance(condition, Exists) and not condition.wanted:
            return and_(name == absences_index(entity_type, condition.field), key == "")
        if isinstance(condition, Range):
            bounds = _bounds(selection, condition.field)
            return and_(name == values_index(entity_type, condition.field), *bounds)
    return None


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


def _matching(selection: Selection, index: ColumnElement[bool] | None) -> _AnySelect:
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
    if selection.only_conflicted:
        query = query.where(IN_CONFLICT)
    return query.where(*map(_sql, selection.conditions))


def _cell(field: str) -> ColumnElement[bool]:
    return and_(
        cells.c.space == entities.c.space,
        cells.c.entity_id == entities.c.entity_id,
        cells.c.field == field,
    )


def _comparable(field: str) -> ColumnElement[str]:
    in_cell = select(cells.c.comparable).where(_cell(field), cells.c.part == HEAD)
    in_row = entities.c.comparables[_member_name(field)].as_string()
    # Postgres takes the collation of `comparable`, which is by code point, for the whole CASE.
    return case(
        (entities.c.is_spilled, in_cell.correlate(entities).scalar_subquery()), else_=in_row
    )


def _sql(condition: Condition) -> ColumnElement[bool]:
    text = _comparable(condition.field)
    match condition:
        case Exists():
            return text.is_not(None) if condition.wanted else text.is_(None)
        case OneOf():
            return text.in_(condition.texts) if condition.wanted else text.not_in(condition.texts)
        case Range():
            return and_(text >= condition.start, text < condition.end)
    family = func.substr(text, 1, 1)
    shown_part = exists().where(
        _cell(condition.field),
        cells.c.part.in_({condition.member, shortened(condition.member)}),
        cells.c.comparable.is_not(None),
    )
    ways = [
        and_(family.in_(COLLECTION_FAMILIES), _has(text, member_token(condition.member))),
        and_(entities.c.is_spilled, shown_part.correlate(entities)),
    ]
    if condition.substring is not None:
        has_substring = [_has(func.substr(text, 2), condition.substring)] * bool(
            condition.substring
        )
        ways.append(and_(family == TEXT_FAMILY, *has_substring))
    return or_(*ways)


def _has(text: ColumnElement[str], part: str) -> ColumnElement[bool]:
    # LIKE ignores case on SQLite, and the engines name their other searches differently.
    return func.replace(text, part, "") != text


def holders_of(
    connection: Connection,
    space: str,
    identifiers: Collection[str],
    most_each: int,
    with_submitted: bool = True,
) -> dict[str, list[str]]:
    """The first few live entities that have each identifier, however many share it."""
    holders: dict[str, list[str]] = defaultdict(list)
    query = _HOLDERS if with_submitted else _HOLDERS.where(index_entries.c.detail != SUBMITTED)
    for keys in chunks(sorted(identifiers)):
        while keys:
            limit = len(keys) + most_each
            parameters = {"space": space, "keys": keys, "limit": limit}
            rows = connection.execute(query, parameters).all()
            for key, entity_id in rows:
                if len(holders[key]) < most_each and entity_id not in holders[key]:
                    holders[key].append(entity_id)
            last = rows[-1].key if len(rows) == limit else None
            keys = [key for key in keys if last and key >= last and len(holders[key]) < most_each]
    return holders


def holders_in_order(
    connection: Connection, space: str, identifiers: Collection[str], after: str, limit: int
) -> list[str]:
    """Among them are the first live entities, by ID, that have any of the identifiers."""
    parameters = {"space": space, "after": after, "limit": limit}
    return [
        entity_id
        for keys in chunks(identifiers)
        for entity_id in connection.scalars(_HOLDERS_BY_ID, parameters | {"keys": keys})
    ]


def entries_in_order(
    connection: Connection,
    space: str,
    index_names: Collection[str],
    *,
    key_range: tuple[str, str] | None = None,
    after: Sequence[str] | None,
    descending: bool,
    limit: int,
) -> list[tuple[str, str, str]]:
    """Keys, entity IDs and fields from several indexes as one. A range excludes its end."""
    columns = index_entries.c["key", "entity_id", "field"]
    query = select(*columns).where(index_entries.c.space == space).limit(limit)
    if key_range:
        query = query.where(index_entries.c.key >= key_range[0], index_entries.c.key < key_range[1])
    query = in_keyset_order(query, list(columns), after, descending)
    found = [
        (key, entity_id, field)
        for name in index_names
        for key, entity_id, field in connection.execute(
            query.where(index_entries.c.index_name == name)
        )
    ]
    return sorted(found, reverse=descending)[:limit]


def referrers(
    connection: Connection,
    space: str,
    keys: Collection[str],
    fields: Collection[str],
    after: Sequence[str] | None,
    limit: int,
) -> list[Referrer]:
    """The reference entries under any of the keys."""
    columns = index_entries.c[Referrer._fields]
    query = select(*columns).where(
        index_entries.c.space == space,
        index_entries.c.index_name == REFERENCES,
        index_entries.c.key.in_(keys),
    )
    if fields:
        query = query.where(index_entries.c.field.in_(fields))
    query = in_keyset_order(query, list(columns), after).limit(limit)
    return list(map(Referrer._make, connection.execute(query)))


def shared_identifiers(
    connection: Connection,
    space: str,
    types: Collection[str] | None,
    among: Collection[str] | None,
    after: str,
    limit: int,
) -> list[tuple[str, int]]:
    """Identifiers that more than one live entity has, and how many have each."""
    key, conditions = index_entries.c.key, []
    if types is not None:
        conditions.append(type_in(key, types))
        if len(types) == 1:  # An identifier is its type, "_" and hex digits.
            (only,) = types
            conditions += [key >= f"{only}_0", key < f"{only}_g"]
    if among is not None:
        conditions.append(key.in_(among))
    query = (
        select(key, func.count())
        .where(index_entries.c.space == space, index_entries.c.index_name == IDENTIFIERS)
        .where(key > after, *conditions)
        .group_by(key)
        .having(func.count() > 1)
    )
    return [(row[0], row[1]) for row in connection.execute(query.order_by(key).limit(limit))]
