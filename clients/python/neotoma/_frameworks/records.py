"""Entities as rows that can be overwritten and deleted, with their large content in sources.

Three things set a log apart from a table, and are made up for here. A deleted entity stays hidden
whatever is written to it, so a put restores it. The latest claim wins, by its writer's clock, so a
put that loses to a faster clock is made again, after it. And a value is bounded, and holds no
bytes, so content is *packed*: as text if it is small, and otherwise as the ID of a source.

A source opens with a line that names its *owner*: the thread, item or session. So an owner stores
the same content once, but shares it with no other, whose state an erasure would otherwise destroy.
"""

import io
import uuid
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any
from urllib.parse import quote
from weakref import WeakKeyDictionary

from neotoma import Client, Draft, NeotomaError, ObservationResult, Snapshot, deletion, facts
from neotoma._client.own_types import batches
from neotoma._protocol.identity import entity_id_by_key
from neotoma._protocol.limits import MAX_NAME_BYTES, MAX_PAGE_SIZE

MAX_INLINE_BYTES = 8 * 1024
# Neither JSON nor base64 starts so.
_IN_SOURCE = "source:"
_DEFLATED = "zlib:"

# The types that each client has found defined, since some adapters are made anew for each request.
_defined: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class RecordType:
    description: str
    # The name of each field's type.
    fields: Mapping[str, str]
    indexed: Sequence[str] = ()
    # The field that refers to the owner, and the owner's type. Erasing the owner erases its parts.
    owner: tuple[str, str] | None = None
    is_bookkeeping: bool = True


@dataclass(frozen=True, slots=True)
class Record:
    type: str
    key: str
    fields: Mapping[str, Any]
    # All the packed content that the fields hold, so that its sources can be cited.
    contents: Sequence[str] = field(default=())


def key_of(*names: str) -> str:
    """A key that no other names give. It is ASCII, since keys are normalised."""
    key = "/".join(quote(name, safe=":@", errors="surrogatepass") for name in names)
    return key if 0 < len(key) <= MAX_NAME_BYTES else f"#{sha256(key.encode()).hexdigest()}"


def under(field: str, prefix: str) -> list[tuple[str, str, str]]:
    """Conditions for the texts that start so. An index serves them, and gives their order."""
    return [(field, ">=", prefix), (field, "<", prefix[:-1] + chr(ord(prefix[-1]) + 1))]


def time_after(snapshot: Snapshot) -> datetime:
    """Now, unless a faster clock has written to the entity."""
    latest = max(each.observed_at for each in snapshot.provenance.values())
    return max(datetime.now(UTC), latest + timedelta(microseconds=1))


class Records:
    """Types are given without their prefix."""

    def __init__(self, client: Client, prefix: str, types: Mapping[str, RecordType]) -> None:
        if not isinstance(client, Client):
            kind = type(client).__name__
            raise TypeError(f"Expected a neotoma.Client, which serves async code too, not {kind}.")
        self.client = client
        self.prefix = prefix
        self._types = types
        self._defined = _defined.setdefault(client, set())

    def id_of(self, type: str, key: str) -> str:
        return entity_id_by_key(self.prefix + type, key)

    def get(self, type: str, keys: Iterable[str]) -> dict[str, Snapshot]:
        """By key, deleted ones too."""
        self._check(type)
        keys_by_id = {self.id_of(type, key): key for key in keys}
        return {keys_by_id[id]: found for id, found in self.client.get_many(keys_by_id).items()}

    def live(self, type: str, key: str) -> Snapshot | None:
        found = self.get(type, [key]).get(key)
        return found if found and not found.deleted else None

    def find(
        self,
        type: str,
        where: Iterable[Any],
        *,
        sort: str | Sequence[str] | None = None,
        fields: Iterable[str] = (),
        page_size: int = MAX_PAGE_SIZE,
    ) -> Iterator[Snapshot]:
        self._check(type)
        size = max(1, min(page_size, MAX_PAGE_SIZE))
        name = self.prefix + type
        return iter(self.client.list(name, where=where, sort=sort, fields=fields, page_size=size))

    def put(self, records: Iterable[Record]) -> list[ObservationResult]:
        """In order, and in one write if they fit."""
        record_of = {id(draft): (draft, each) for each in records for draft in self.drafts(each)}
        results = []
        for batch in batches(draft for draft, _ in record_of.values()):
            for draft, result in zip(batch, self.write(batch), strict=True):
                if result.outranked:
                    later = time_after(self.client.get(result.entity_id))
                    self.write(self.drafts(record_of[id(draft)][1], observed_at=later))
                results.append(result)
        return results

    def drafts(self, record: Record, **options: Any) -> list[Draft]:
        """An observation cites one source, so each further source takes one that says little."""
        cited = (each for each in dict.fromkeys(record.contents) if each.startswith(_IN_SOURCE))
        first, *others = [each.removeprefix(_IN_SOURCE) for each in cited] or [""]
        name, fields = self.prefix + record.type, record.fields
        little = dict([next(iter(fields.items()))])
        return [
            facts(name, fields, key=record.key, source_id=first or None, **options),
            *(facts(name, little, key=record.key, source_id=other, **options) for other in others),
        ]

    def write(self, drafts: Sequence[Draft]) -> list[ObservationResult]:
        for type in self._types:
            self._check(type, defines=True)
        results = self.client.write(drafts).results
        for entity_id in {each.entity_id for each in results if has(each, "entity_deleted")}:
            self.client.restore(entity_id)
        return results

    def delete(self, snapshots: Iterable[Snapshot]) -> None:
        for batch in batches([deletion(each.entity_id) for each in snapshots]):
            for result in self.client.write(batch).results:
                if result.outranked_by:
                    self.client.delete(result.entity_id)  # This call outruns a faster clock.

    def pack_json(self, owner_id: str, text: str) -> str:
        data = text.encode()
        return text if len(data) <= MAX_INLINE_BYTES else self.upload(owner_id, data)

    def unpack_json(self, packed: str) -> str:
        return self._download(packed).decode() if packed.startswith(_IN_SOURCE) else packed

    def pack(self, owner_id: str, data: bytes) -> str:
        if len(data) > MAX_INLINE_BYTES:
            return self.upload(owner_id, data)
        # Postgres stores a row of over 2 kB in pieces, which slows each write.
        plain, deflated = b64encode(data), b64encode(zlib.compress(data, level=1))
        return min(plain.decode(), _DEFLATED + deflated.decode(), key=len)

    def unpack(self, packed: str) -> bytes:
        if packed.startswith(_IN_SOURCE):
            return self._download(packed)
        if not packed.startswith(_DEFLATED):
            return b64decode(packed)
        stream = zlib.decompressobj()
        data = stream.decompress(b64decode(packed.removeprefix(_DEFLATED)), MAX_INLINE_BYTES + 1)
        if not stream.eof:
            raise ValueError("The stored content is damaged, or was not written by this adapter.")
        return data

    def upload(self, owner_id: str, data: bytes) -> str:
        """Pack it into a source, whatever its size."""
        try:
            stored = self.client.upload_source(f"{owner_id}\n".encode() + data)
        except NeotomaError as error:
            if error.reason != "SOURCE_ERASED":
                raise
            # The owner was erased and has begun afresh. Those very bytes are refused for ever.
            stored = self.client.upload_source(f"{owner_id} {uuid.uuid4()}\n".encode() + data)
        return _IN_SOURCE + stored.source_id

    def _download(self, packed: str) -> bytes:
        content = io.BytesIO()
        self.client.download_source(packed.removeprefix(_IN_SOURCE), content)
        content.seek(0)
        content.readline()
        return content.read()

    def _check(self, type: str, *, defines: bool = False) -> None:
        """Refuse a type that is in use with another shape. Only a write defines one."""
        name, wanted = self.prefix + type, self._types[type]
        if name in self._defined:
            return
        # Counted first, so that an adapter which starts at the same moment is not taken for a user.
        has_entities = bool(self.client.entity_types(name).first_page)
        declared = self.client.field_settings(name)
        if declared or has_entities:
            if any(declared.get(f, {}).get("type") != kind for f, kind in wanted.fields.items()):
                raise NeotomaError(
                    "FAILED_PRECONDITION",
                    "TYPE_IN_USE",
                    f"The type {name} is in use with another shape, so nothing was stored. "
                    'Give the adapter other names, as with type_prefix="my_".',
                )
        elif defines:
            self._define(name, wanted)
        else:
            return
        self._defined.add(name)

    def _define(self, name: str, wanted: RecordType) -> None:
        # Evolving, so that one writer's value is no conflict with another's that it replaces.
        fields: dict[str, dict[str, Any]] = {
            each: {"type": kind, "strategy": "evolving", "indexed": each in wanted.indexed}
            for each, kind in wanted.fields.items()
        }
        sequence = None
        if wanted.owner:
            group, owner_type = wanted.owner
            fields[group] = {"type": "reference", "reference_type": self.prefix + owner_type}
            sequence = {"group": group}
        self.client.define_schema(
            name,
            fields,
            description=wanted.description,
            sequence=sequence,
            bookkeeping=wanted.is_bookkeeping or None,
        )


def has(result: ObservationResult, warning: str) -> bool:
    return any(each.kind == warning for each in result.warnings)
