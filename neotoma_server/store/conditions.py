"""Conditions as SQL, on an entity's comparable texts.

Those texts cannot decide everything. A map's text holds a digest in place of a long or nested
entry, a spilled map has none, and a deleted entity has no entries for its references. So each
condition has two forms: where it *surely* holds, and where it *may*. They are the same unless
`has_doubt`, and the rows between them are decided from their state (store/queries.py).
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

import msgspec
from sqlalchemy import ColumnElement, Integer, and_, case, exists, false, func, or_, select, true

from neotoma_server.core.fields import HEAD
from neotoma_server.core.index_entries import REFERENCES
from neotoma_server.core.queries import (
    COLLECTION_FAMILIES,
    DATE_CHARACTERS,
    SORT_KEY_CHARACTERS,
    AllOf,
    AnyOf,
    Condition,
    Contains,
    Exists,
    IsDate,
    Not,
    OneOf,
    Range,
    Refers,
    Spelled,
    Within,
    holds_for_nothing,
    on_fields,
)
from neotoma_server.core.values import MAP_FAMILY, TEXT_FAMILY, member_token, shortened
from neotoma_server.store.entities import Status
from neotoma_server.store.spelled import CompareSpelled
from neotoma_server.store.tables import cells, entities, index_entries

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Each costs a search of the map's text.
_MAX_ENTRIES_SOUGHT = 8


def comparables_members(comparables: Mapping[str, str]) -> dict[str, str]:
    return {_member_name(name): text for name, text in comparables.items()}


def comparables_document(comparables: Mapping[str, str]) -> str:
    return msgspec.json.encode(comparables_members(comparables)).decode()


@lru_cache(maxsize=4096)
def _member_name(field: str) -> str:
    # A JSON path cannot spell every name.
    return field if _PLAIN_NAME.fullmatch(field) else "~" + field.encode().hex()


# Building an expression takes far longer than using it again, and a filter names a field often.
@lru_cache(maxsize=256)
def comparable_of(field: str) -> ColumnElement[str]:
    in_cell = select(cells.c.comparable).where(_cell(field), cells.c.part == HEAD)
    in_row = entities.c.comparables[_member_name(field)].as_string()
    # Postgres takes the collation of `comparable`, which is by code point, for the whole CASE.
    return case(
        (entities.c.is_spilled, in_cell.correlate(entities).scalar_subquery()), else_=in_row
    )


def sort_key_of(field: str) -> ColumnElement[str]:
    text = comparable_of(field)
    family = func.substr(text, 1, 1)
    return case(
        (family.in_(COLLECTION_FAMILIES), family), else_=func.substr(text, 1, SORT_KEY_CHARACTERS)
    )


def has_doubt(conditions: Iterable[Condition], include_deleted: bool) -> bool:
    return any(
        isinstance(each, Within) or (include_deleted and isinstance(each, Refers))
        for each in on_fields(conditions)
    )


class Translation:
    def __init__(self, space: str, include_deleted: bool) -> None:
        self._space = space
        self._include_deleted = include_deleted

    def sql(self, condition: Condition, surely: bool, inside: str = "") -> ColumnElement[bool]:
        """Null means false. `inside` names the map whose keys the condition's fields are."""
        match condition:
            case AllOf():
                return and_(true(), *(self.sql(each, surely, inside) for each in condition.parts))
            case AnyOf():
                return or_(false(), *(self.sql(each, surely, inside) for each in condition.parts))
            case Not():
                return self.sql(condition.condition, not surely, inside).is_not(true())
            case _ if inside:
                return _of_entry(inside, condition, surely)
            case Within():
                return self.sql(condition.condition, surely, condition.field)
            case Refers():
                return self._refers(condition, surely)
            case Contains():
                return _contains(condition)
        text = comparable_of(condition.field)
        match condition:
            case Exists():
                return text.is_not(None) if condition.wanted else text.is_(None)
            case OneOf():
                return (
                    text.in_(condition.texts) if condition.wanted else text.not_in(condition.texts)
                )
            case Range():
                return and_(text >= condition.start, text < condition.end)
            case IsDate():
                return func.length(text, type_=Integer) == DATE_CHARACTERS
            case Spelled():
                sign = CompareSpelled(condition.spelling, text, condition.bound)
                return sign.in_(condition.signs)

    def _refers(self, condition: Refers, surely: bool) -> ColumnElement[bool]:
        entry = index_entries.alias()
        referrers = select(entry.c.entity_id).where(
            entry.c.space == self._space,
            entry.c.index_name == REFERENCES,
            entry.c.key.in_(condition.keys),
            entry.c.field == condition.field,
            entry.c.detail.in_(condition.details),
        )
        refers = entities.c.entity_id.in_(referrers)
        if surely or not self._include_deleted:
            return refers
        return or_(refers, entities.c.status == Status.DELETED.value)


def _of_entry(field: str, condition: Condition, surely: bool) -> ColumnElement[bool]:
    """An equality is read off the map's text. Otherwise only a map without the key is decided."""
    assert not isinstance(condition, AllOf | AnyOf | Not)
    key, text = TEXT_FAMILY + condition.field, comparable_of(field)
    has_key = and_(func.substr(text, 1, 1) == MAP_FAMILY, _contains(Contains(field, key, None)))
    is_equality = isinstance(condition, OneOf) and condition.wanted
    if isinstance(condition, OneOf) and is_equality and len(condition.texts) <= _MAX_ENTRIES_SOUGHT:
        pairs = (member_token(key) + member_token("=" + each) for each in condition.texts)
        found = or_(false(), *(_has(text, pair) for pair in pairs))
        return found if surely else or_(found, and_(entities.c.is_spilled, has_key))
    if holds_for_nothing(condition):
        return has_key.is_not(true()) if surely else true()
    return false() if surely else has_key


def _cell(field: str) -> ColumnElement[bool]:
    return and_(
        cells.c.space == entities.c.space,
        cells.c.entity_id == entities.c.entity_id,
        cells.c.field == field,
    )


def _contains(condition: Contains) -> ColumnElement[bool]:
    text = comparable_of(condition.field)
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
