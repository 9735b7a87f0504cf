"""LangGraph's checkpointer.

A thread is an entity, and the owner of three kinds of part:

- A *checkpoint* holds its metadata and its channels' smallest values.
- A *value* is any other value of a channel, at one version. The checkpoints that have that version
  share it, so a step neither stores nor serializes a large value that it did not change.
- *Writes* are those of one call of `put_writes`. They are settled when they are read, in the order
  of the log, so storing them takes no read.

A part's `place` is a hash of its thread, a hash of its namespace, and its checkpoint's ID or its
channel. A thread is read by ranges of that one index, so no read costs more as the thread grows.
"""

import asyncio
import json
import secrets
import threading
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from hashlib import sha256
from itertools import islice
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
    get_checkpoint_id,
    get_checkpoint_metadata,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from neotoma import Client, NeotomaError, Reference, Snapshot
from neotoma._frameworks.records import (
    MAX_INLINE_BYTES,
    Record,
    Records,
    RecordType,
    has,
    key_of,
    under,
)

_THREAD = "langgraph_thread"
_CHECKPOINT = "langgraph_checkpoint"
_VALUE = "langgraph_value"
_WRITES = "langgraph_writes"
_OWNER = ("thread", _THREAD)
_PART = {"place": "text", "content": "text"}
_TYPES = {
    _THREAD: RecordType("A thread of a LangGraph program.", {"thread_id": "text"}),
    _CHECKPOINT: RecordType(
        "A LangGraph thread's state after one step.",
        _PART | dict.fromkeys(("thread_id", "checkpoint_ns", "checkpoint_id", "run_id"), "text"),
        ["place"],
        _OWNER,
    ),
    _VALUE: RecordType("One version of a LangGraph channel.", _PART, ["place"], _OWNER),
    _WRITES: RecordType("What a LangGraph task wrote.", _PART, ["place"], _OWNER),
}

_HASH_DIGITS = 20
# A place is sorted by its first 100 characters.
_MAX_ID_CHARACTERS = 100 - 2 * (_HASH_DIGITS + 1)
# Of all the values that a checkpoint holds itself. The rest of it should still need no source.
_MAX_HELD_BYTES = MAX_INLINE_BYTES // 4
_HANDOVER_SECONDS = 0.004
_MAX_KNOWN_VALUES = 10_000
_CHECKPOINTS_PER_PAGE = 100


def _hashed(*names: str) -> str:
    return "".join(f"{sha256(ascii(name).encode()).hexdigest()[:_HASH_DIGITS]}:" for name in names)


class _Handover:
    """Lets a task's writes share one commit with the checkpoint that follows them.

    LangGraph stores the two from different threads, a moment apart, and a commit costs several
    times what a record does. Either way, `put_writes` returns only once its record is stored.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offers: dict[Future[None], Record] = {}
        # The checkpoints that are on their way to the server, by place.
        self._storing: dict[str, Future[None]] = {}

    def offer(self, record: Record) -> bool:
        """Whether a checkpoint came in time, and has stored it."""
        stored: Future[None] = Future()
        with self._lock:
            self._offers[stored] = record
        place = record.fields["place"]
        if not (own := self._storing.get(place)):
            wait([stored], _HANDOVER_SECONDS)
        # The next checkpoint waits for this one, without which the writes are of no use anyway.
        if own := own or self._storing.get(place):
            wait([stored, own], return_when=FIRST_COMPLETED)
            wait([stored], _HANDOVER_SECONDS)
        with self._lock:
            if self._offers.pop(stored, None):
                return False
        return stored.exception() is None

    @contextmanager
    def taking(self, parent: str, place: str) -> Iterator[list[Record]]:
        """The writes on offer at a checkpoint's parent, for as long as it is being stored."""
        ended: Future[None] = Future()
        with self._lock:
            self._storing[place] = ended
            fitting = [each for each, r in self._offers.items() if r.fields["place"] == parent]
            records = list(map(self._offers.pop, fitting))
        try:
            yield records
        except BaseException as error:
            for stored in fitting:
                stored.set_exception(error)
            raise
        finally:
            self._storing.pop(place, None)
            ended.set_result(None)
        for stored in fitting:
            stored.set_result(None)


class _Namespace:
    """The checkpoints of one graph or subgraph in one thread, and the keys of their parts."""

    def __init__(self, records: Records, thread_id: object, name: str) -> None:
        self.thread_id, self.name = str(thread_id), name
        self.owner_id = records.id_of(_THREAD, key_of(self.thread_id))
        self.prefix = _hashed(self.thread_id, name)

    @classmethod
    def of(cls, records: Records, config: RunnableConfig) -> Self:
        given = config["configurable"]
        return cls(records, given["thread_id"], given.get("checkpoint_ns") or "")

    def config(self, checkpoint_id: str) -> RunnableConfig:
        names = {"thread_id": self.thread_id, "checkpoint_ns": self.name}
        return {"configurable": names | {"checkpoint_id": checkpoint_id}}

    def checkpoint_key(self, checkpoint_id: str) -> str:
        return key_of(self.prefix, checkpoint_id)

    def value_key(self, channel: str, checkpoint: Checkpoint) -> str:
        version = checkpoint["channel_versions"].get(channel, checkpoint["id"])
        return key_of(self.prefix, channel, str(version))

    def fields(self, place: str, content: str) -> dict[str, Any]:
        owner = Reference(self.owner_id)
        return {"place": self.prefix + place, "thread": owner, "content": content}


class NeotomaSaver(BaseCheckpointSaver[str]):
    """Keeps a graph's checkpoints in Neotoma: `builder.compile(checkpointer=NeotomaSaver(client))`.

    It serves sync and async graphs. Deleting hides a thread, and only an erasure destroys it.
    """

    def __init__(
        self, client: Client, *, serde: SerializerProtocol | None = None, type_prefix: str = ""
    ) -> None:
        super().__init__(serde=serde)
        self._records = Records(client, type_prefix, _TYPES)
        # The keys of values that are known to be stored, which spares a step a read.
        self._known: set[str] = set()
        self._handover = _Handover()

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        namespace = _Namespace.of(self._records, config)
        checkpoint_id, values = checkpoint["id"], checkpoint["channel_values"]
        if len(checkpoint_id) > _MAX_ID_CHARACTERS:
            raise ValueError(f"A checkpoint's ID has at most {_MAX_ID_CHARACTERS} characters.")
        apart, parts = self._values_apart(namespace, checkpoint, new_versions)
        metadata, parent_id = get_checkpoint_metadata(config, metadata), get_checkpoint_id(config)
        held = {channel: value for channel, value in values.items() if channel not in apart}
        head = {**checkpoint, "channel_values": held}
        content = self._pack(namespace, [head, list(apart), metadata, parent_id])
        fields = namespace.fields(checkpoint_id, content)
        fields |= namespace.config(checkpoint_id)["configurable"]
        if run_id := metadata.get("run_id"):
            fields["run_id"] = str(run_id)
        # Last, so that if it takes several writes, no checkpoint is without its values.
        key = namespace.checkpoint_key(checkpoint_id)
        with self._handover.taking(f"{namespace.prefix}{parent_id}", fields["place"]) as writes:
            self._put(namespace, [*writes, *parts, Record(_CHECKPOINT, key, fields, [content])])
        self._remember(apart.values())
        return namespace.config(checkpoint_id)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        rows = [
            (task_path, task_id, WRITES_IDX_MAP.get(channel, index), channel, value)
            for index, (channel, value) in enumerate(writes)
        ]
        namespace = _Namespace.of(self._records, config)
        if rows:
            record = self._writes(namespace, config["configurable"]["checkpoint_id"], rows)
            if not self._handover.offer(record):
                self._put(namespace, [record])

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        namespace = _Namespace.of(self._records, config)
        if checkpoint_id := get_checkpoint_id(config):
            found = self._records.live(_CHECKPOINT, namespace.checkpoint_key(checkpoint_id))
        else:
            where = under("place", namespace.prefix)
            found = next(self._records.find(_CHECKPOINT, where, sort="-place", page_size=1), None)
        return next(self._tuples([found], {})) if found else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        where, sort = [], "-checkpoint_id"
        if config:
            namespace = _Namespace.of(self._records, config)
            if config["configurable"].get("checkpoint_ns") is None:
                where = under("place", _hashed(namespace.thread_id))
            else:
                where, sort = under("place", namespace.prefix), "-place"
            if checkpoint_id := get_checkpoint_id(config):
                where.append(("checkpoint_id", "=", checkpoint_id))
        if before and (end := get_checkpoint_id(before)):
            is_by_place = sort == "-place"
            where.append((sort[1:], "<", namespace.prefix + end if is_by_place else end))
        size = _CHECKPOINTS_PER_PAGE if filter or limit is None else limit
        found = self._records.find(_CHECKPOINT, where, sort=sort, page_size=size)
        return islice(self._tuples(found, filter or {}), limit and max(limit, 0))

    def delete_thread(self, thread_id: str) -> None:
        """Hides it. The thread's own entity stays, by which its history can still be erased."""
        self._known.clear()
        # The oldest first, so that an interruption does not take the thread back in time.
        for type in (_CHECKPOINT, _WRITES, _VALUE):
            self._records.delete(self._parts(type, thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        for run_id in run_ids:
            where = [("run_id", "=", str(run_id))]
            found = [*self._records.find(_CHECKPOINT, where, sort="place", fields=["place"])]
            writes = [part for each in found for part in self._writes_at(each.fields["place"])]
            self._records.delete([*found, *writes])

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        where = under("place", _hashed(str(source_thread_id)))
        for found in self._records.find(_CHECKPOINT, where, sort="place"):
            saved = next(self._tuples([found], {}))
            target = _Namespace(self._records, target_thread_id, found.fields["checkpoint_ns"])
            parent_id = get_checkpoint_id(saved.parent_config) if saved.parent_config else None
            config = target.config(parent_id or "")
            self.put(config, saved.checkpoint, saved.metadata, {})
            if rows := self._rows(found.fields["place"]):
                self._put(target, [self._writes(target, saved.checkpoint["id"], rows)])

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f'The strategy is "keep_latest" or "delete", not {strategy!r}.')
        for thread_id in thread_ids:
            if strategy == "delete":
                self.delete_thread(thread_id)
            else:
                self._keep_latest(thread_id)

    def get_next_version(self, current: str | int | None, channel: None) -> str:
        """With a random part, since two forks of a thread give one number different values."""
        number = int(str(current or 0).partition(".")[0])
        return f"{number + 1:032}.{secrets.token_hex(8)}"

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await asyncio.to_thread(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = await asyncio.to_thread(
            self.list, config, filter=filter, before=before, limit=limit
        )
        while saved := await asyncio.to_thread(next, found, None):
            yield saved

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await asyncio.to_thread(self.prune, thread_ids, strategy=strategy)

    def _serialized(self, value: object) -> bytes:
        kind, data = self.serde.dumps_typed(value)
        return kind.encode() + b"\n" + data

    def _pack(self, namespace: _Namespace, value: object) -> str:
        return self._records.pack(namespace.owner_id, self._serialized(value))

    def _unpack(self, content: str) -> Any:
        kind, _, data = self._records.unpack(content).partition(b"\n")
        return self.serde.loads_typed((kind.decode(), data))

    def _put(self, namespace: _Namespace, parts: Sequence[Record]) -> None:
        if any(has(result, "no_such_target") for result in self._records.put(parts)):
            thread_id = namespace.thread_id
            self._records.put([Record(_THREAD, key_of(thread_id), {"thread_id": thread_id})])

    def _writes(
        self, namespace: _Namespace, checkpoint_id: str, rows: Sequence[Sequence[Any]]
    ) -> Record:
        """A row is a task's path and ID, and a write's index, channel and value."""
        # Each value apart, so that a large one is the source that its channel will also use.
        packed = [[*row[:-1], self._pack(namespace, row[-1])] for row in rows]
        content = self._records.pack_json(namespace.owner_id, json.dumps(packed))
        contents = [content, *(row[-1] for row in packed)]
        fields = namespace.fields(checkpoint_id, content)
        return Record(_WRITES, secrets.token_hex(16), fields, contents)

    def _values_apart(
        self, namespace: _Namespace, checkpoint: Checkpoint, new_versions: ChannelVersions
    ) -> tuple[dict[str, str], Sequence[Record]]:
        """The keys of the values that it does not hold, by channel, and those not yet stored."""
        values = checkpoint["channel_values"]
        apart = {channel: namespace.value_key(channel, checkpoint) for channel in values}
        unknown = {
            channel: self._serialized(value)
            for channel, value in values.items()
            if channel in new_versions or apart[channel] not in self._known
        }
        room = _MAX_HELD_BYTES
        for channel in sorted(unknown, key=lambda each: len(unknown[each])):
            if (room := room - len(unknown[channel])) >= 0:
                del apart[channel], unknown[channel]
        # An old version may never have been stored apart, so ask.
        old = [apart[channel] for channel in unknown if channel not in new_versions]
        found = self._records.get(_VALUE, old) if old else {}
        records = []
        for channel, data in unknown.items():
            if (key := apart[channel]) not in found or found[key].deleted:
                content = self._records.pack(namespace.owner_id, data)
                fields = namespace.fields(key_of(channel), content)
                records.append(Record(_VALUE, key, fields, [content]))
        return apart, records

    def _remember(self, keys: Iterable[str]) -> None:
        if len(self._known) > _MAX_KNOWN_VALUES:
            self._known.clear()
        self._known.update(keys)

    def _tuples(
        self, checkpoints: Iterable[Snapshot], filter: dict[str, Any]
    ) -> Iterator[CheckpointTuple]:
        for found in checkpoints:
            fields = found.fields
            checkpoint, apart, metadata, parent_id = self._unpack(fields["content"])
            if all(metadata.get(name) == value for name, value in filter.items()):
                namespace = _Namespace(self._records, fields["thread_id"], fields["checkpoint_ns"])
                checkpoint["channel_values"] |= self._values(namespace, checkpoint, apart)
                writes: Sequence[PendingWrite] = [
                    (task_id, channel, value)
                    for _, task_id, _, channel, value in self._rows(fields["place"])
                ]
                parent = namespace.config(parent_id) if parent_id else None
                config = namespace.config(fields["checkpoint_id"])
                yield CheckpointTuple(config, checkpoint, metadata, parent, [*writes])

    def _values(
        self, namespace: _Namespace, checkpoint: Checkpoint, channels: Iterable[str]
    ) -> dict[str, Any]:
        keys = {channel: namespace.value_key(channel, checkpoint) for channel in channels}
        found = self._records.get(_VALUE, keys.values())
        for channel, key in keys.items():
            if key not in found or found[key].deleted:
                raise NeotomaError(
                    "NOT_FOUND",
                    "ENTITY_NOT_FOUND",
                    f"Checkpoint {checkpoint['id']} needs {self._records.id_of(_VALUE, key)}, its "
                    f"value of {channel!r}, which was deleted, reverted or erased. "
                    "Bring that back, or delete the thread.",
                )
        self._remember(keys.values())
        return {name: self._unpack(found[key].fields["content"]) for name, key in keys.items()}

    def _writes_at(self, place: str) -> Iterator[Snapshot]:
        return self._records.find(_WRITES, [("place", "=", place)])

    def _rows(self, place: str) -> Sequence[Sequence[Any]]:
        """A task's first write at an index stands. Of errors and interrupts, the last does."""
        rows = {}
        for call in sorted(self._writes_at(place), key=lambda c: c.provenance["content"].position):
            for row in json.loads(self._records.unpack_json(call.fields["content"])):
                _, task_id, index, *_ = row
                if index < 0 or (task_id, index) not in rows:
                    rows[task_id, index] = row
        in_order = sorted(rows.values(), key=lambda row: writes_sort_key(*row[:3]))
        return [(*row[:-1], self._unpack(row[-1])) for row in in_order]

    def _parts(self, type: str, thread_id: str) -> Iterator[Snapshot]:
        where = under("place", _hashed(str(thread_id)))
        return self._records.find(type, where, sort="place", fields=["place"])

    def _keep_latest(self, thread_id: str) -> None:
        """A delta channel is rebuilt from ancestors' writes, so those that it needs stay too."""
        where = under("place", _hashed(str(thread_id)))
        needed: dict[str, str | None] = {}  # By namespace: the ID of the next ancestor to keep.
        dropped = []
        for found in self._records.find(_CHECKPOINT, where, sort="-place"):
            name, checkpoint_id = found.fields["checkpoint_ns"], found.fields["checkpoint_id"]
            if needed.get(name, checkpoint_id) == checkpoint_id:
                _, _, metadata, parent_id = self._unpack(found.fields["content"])
                needed[name] = parent_id if metadata.get("counters_since_delta_snapshot") else None
            else:
                dropped.append(found)
        places = {each.fields["place"] for each in dropped}
        writes = [e for e in self._parts(_WRITES, thread_id) if e.fields["place"] in places]
        self._records.delete([*dropped, *writes])
