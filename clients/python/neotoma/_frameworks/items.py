"""LangGraph's store.

An item is an entity. A small value of plain JSON is its `value`, which search, recall and every
other reader see. Any other value is serialized into a source.

`namespace` is the labels, each followed by a full stop, which no label may hold. So a prefix is a
range of its index. Filters are decided here, by LangGraph's rules and not Neotoma's; the server is
given only their equalities of text, to narrow the candidates.
"""

import asyncio
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)
from langgraph.store.base.embed import get_text_at_path

from neotoma import Client, Snapshot
from neotoma._frameworks.records import Record, Records, RecordType, key_of, under
from neotoma._protocol.limits import MAX_NAME_BYTES, MAX_PAGE_SIZE, MAX_VALUE_DEPTH

_ITEM = "langgraph_item"
_TYPES = {
    _ITEM: RecordType(
        "An item of a LangGraph store.",
        {"namespace": "text", "key": "text", "value": "map", "text": "text", "content": "text"},
        ["namespace"],
        is_bookkeeping=False,
    )
}

_MAX_PLAIN_BYTES = 64 * 1024
_MAX_INDEXED_CHARACTERS = 200_000
_MAX_QUERY_CHARACTERS = 1000
_MAX_NARROWINGS = 8
_MAX_NARROWED_DEPTH = 4
_FILTERED_PAGE_SIZE = 100
_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class NeotomaStore(BaseStore):
    """Keeps a graph's long-term memory in Neotoma: `builder.compile(store=NeotomaStore(client))`.

    It serves sync and async graphs. Deleting hides an item, and only an erasure destroys it.
    """

    def __init__(self, client: Client, *, type_prefix: str = "") -> None:
        self._records = Records(client, type_prefix, _TYPES)
        self._serde = JsonPlusSerializer()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads see what was there before the batch, and the last put of an item counts."""
        results: list[Result] = []
        puts: dict[str, PutOp] = {}
        for op in ops:
            validate_op_namespace(op)
            if isinstance(op, PutOp):
                puts[key_of(*op.namespace, op.key)] = op
            results.append(None if isinstance(op, PutOp) else self._read(op))
        self._records.put(
            [self._record(key, op, op.value) for key, op in puts.items() if op.value is not None]
        )
        if doomed := [key for key, op in puts.items() if op.value is None]:
            found = self._records.get(_ITEM, doomed).values()
            self._records.delete(each for each in found if not each.deleted)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def _read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            found = self._records.live(_ITEM, key_of(*op.namespace, op.key))
            return Item(**self._attributes(found)) if found else None
        if isinstance(op, SearchOp):
            return list(islice(self._search(op), op.offset, op.offset + op.limit))
        if isinstance(op, ListNamespacesOp):
            return self._namespaces(op)[op.offset : op.offset + op.limit]
        raise ValueError(f"Unknown operation type: {type(op)}")

    def _record(self, key: str, op: PutOp, given: Mapping[str, Any]) -> Record:
        if op.ttl is not None:
            raise NotImplementedError("Nothing expires in Neotoma. Give no ttl.")
        value = dict(given)
        fields: dict[str, Any] = {"namespace": _joined(op.namespace), "key": op.key}
        if op.index is None and _is_plain(value) and len(repr(value).encode()) <= _MAX_PLAIN_BYTES:
            return Record(_ITEM, key, fields | {"value": value, "text": None, "content": None})
        kind, data = self._serde.dumps_typed(value)
        owner_id = self._records.id_of(_ITEM, key)
        content = self._records.upload(owner_id, kind.encode() + b"\n" + data)
        text = "\n".join(part for path in op.index or () for part in get_text_at_path(value, path))
        fields |= {"value": None, "text": _words(text, _MAX_INDEXED_CHARACTERS), "content": content}
        return Record(_ITEM, key, fields, [content])

    def _attributes(self, found: Snapshot) -> dict[str, Any]:
        if (value := found.fields.get("value")) is None:
            kind, _, data = self._records.unpack(found.fields["content"]).partition(b"\n")
            value = self._serde.loads_typed((kind.decode(), data))
        written_at = max(each.observed_at for each in found.provenance.values())
        names = {"namespace": _labels(found), "key": found.fields["key"]}
        return names | {"value": value, "created_at": written_at, "updated_at": written_at}

    def _search(self, op: SearchOp) -> Iterator[SearchItem]:
        filter = op.filter or {}
        _check_operators(list(filter.values()))
        for found, score in self._candidates(op, filter):
            item = SearchItem(**self._attributes(found), score=score)
            if all(_matches(item.value.get(name), wanted) for name, wanted in filter.items()):
                yield item

    def _candidates(
        self, op: SearchOp, filter: Mapping[str, Any]
    ) -> Iterator[tuple[Snapshot, float | None]]:
        """The query's hits, and then the rest: in LangGraph a query ranks, and excludes nothing."""
        records, where = self._records, _within(op.namespace_prefix)
        if equalities := list(islice(_equalities(filter, ("value",)), _MAX_NARROWINGS)):
            where += [{"any": [each, ("value", "missing")]} for each in equalities]
        size = op.offset + op.limit
        scores: dict[str, float] = {}
        if query := _words(op.query or "", _MAX_QUERY_CHARACTERS):
            limit = MAX_PAGE_SIZE if filter else min(size, MAX_PAGE_SIZE)
            hits = records.client.search(query, [records.prefix + _ITEM], where=where, limit=limit)
            scores = {hit.entity_id: hit.score for hit in hits}
        ids = iter(scores)
        while page := list(islice(ids, _FILTERED_PAGE_SIZE)):
            for entity_id, found in records.client.get_many(page).items():
                if not found.deleted:
                    yield found, scores[entity_id]
        size = max(size, _FILTERED_PAGE_SIZE) if filter else size
        for found in records.find(_ITEM, where, sort=["namespace", "key"], page_size=size):
            if found.entity_id not in scores:
                yield found, None

    def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        prefix = next((each.path for each in conditions if each.match_type == "prefix"), ())
        where = _within(prefix[: [*prefix, "*"].index("*")])
        found = set(map(_labels, self._records.find(_ITEM, where, fields=["namespace"])))
        fitting = (labels for labels in found if all(_fits(labels, each) for each in conditions))
        return sorted({labels[: op.max_depth] for labels in fitting})


def _joined(labels: Sequence[str]) -> str:
    return "".join(f"{label}." for label in labels)


def _labels(item: Snapshot) -> tuple[str, ...]:
    return tuple(item.fields["namespace"].split(".")[:-1])


def _within(prefix: Sequence[str]) -> list[Any]:
    return under("namespace", _joined(prefix)) if prefix else []


def _fits(labels: Sequence[str], condition: MatchCondition) -> bool:
    size = len(condition.path)
    if size > len(labels):
        return False
    end = labels[:size] if condition.match_type == "prefix" else labels[len(labels) - size :]
    return all(wanted in ("*", label) for wanted, label in zip(condition.path, end, strict=True))


def _words(text: str, max_characters: int) -> str | None:
    """As much of it as search can take."""
    return (
        text[:max_characters].replace("\0", " ").encode(errors="replace").decode().strip() or None
    )


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it would read back the same from a field."""
    kind = type(value)
    if kind is str:
        return "\0" not in value and value.encode(errors="replace").decode() == value
    if kind in (int, float):
        return -(2**63) <= value < 2**63 if kind is int else math.isfinite(value)
    if kind in (list, tuple, dict) and depth < MAX_VALUE_DEPTH - 1:
        if kind is dict and not all(map(_is_name, value)):
            return False
        return all(
            _is_plain(each, depth + 1) for each in (value.values() if kind is dict else value)
        )
    return value is None or kind is bool


def _is_name(key: object) -> bool:
    return type(key) is str and _is_plain(key) and 0 < len(key.encode()) <= MAX_NAME_BYTES


def _has_operators(wanted: Mapping[Any, Any]) -> bool:
    return any(str(name).startswith("$") for name in wanted)


def _check_operators(wanted: object) -> None:
    """Before any item is read, so that a mistake does not pass for an empty answer."""
    if isinstance(wanted, dict) and _has_operators(wanted):
        for name, bound in wanted.items():
            if name in _ORDERINGS:
                float(bound)
            elif name not in _EQUALITIES:
                known = ", ".join(_EQUALITIES | _ORDERINGS)
                raise ValueError(f"Unsupported operator: {name}. There are: {known}.")
    elif isinstance(wanted, dict | list | tuple):
        for each in wanted.values() if isinstance(wanted, dict) else wanted:
            _check_operators(each)


def _matches(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        if _has_operators(wanted):
            return all(_holds(value, name, bound) for name, bound in wanted.items())
        return isinstance(value, dict) and all(_matches(value.get(k), v) for k, v in wanted.items())
    if isinstance(wanted, list | tuple):
        is_as_long = isinstance(value, list | tuple) and len(value) == len(wanted)
        return is_as_long and all(map(_matches, value, wanted))
    return bool(value == wanted)


def _holds(value: Any, name: str, bound: Any) -> bool:
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](value, bound))
    try:
        return bool(_ORDERINGS[name](float(value), float(bound)))
    except (TypeError, ValueError):  # The item has no number there.
        return False


def _equalities(filter: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
    """Only text, since Python finds True equal to 1, and None equal to what is absent."""
    for name, wanted in filter.items():
        if _is_name(name) and len(path) < _MAX_NARROWED_DEPTH:
            if _is_name(wanted):
                yield (*path, name), "=", wanted
            elif isinstance(wanted, dict) and not _has_operators(wanted):
                yield from _equalities(wanted, (*path, name))
