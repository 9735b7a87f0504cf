"""Sessions: ordered lists of JSON entries, which several processes may extend at once.

A session is an entity that owns its entries. It has one or more *transcripts*, by name, and
`count`, the number of the next entry. Each change also writes the session, at the version that was
read, so changes take effect one at a time and in the order of their commits, whatever clocks say.

A transcript has a random *generation*, and an entry's `place` is that and its number. Clearing a
transcript forgets the generation, which is one small write however long the transcript is.
"""

import json
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from neotoma import Client, Draft, NeotomaError, Reference, Snapshot, deletion
from neotoma._frameworks.records import (
    MAX_INLINE_BYTES,
    Record,
    Records,
    RecordType,
    key_of,
    time_after,
    under,
)
from neotoma._protocol.limits import MAX_PAGE_SIZE, MAX_WRITE_BYTES, MAX_WRITE_OBSERVATIONS

T = TypeVar("T")

MAIN = "/"

# From the session as it is and its new entries, the fields to set and their packed content.
Describe = Callable[[Snapshot | None, Sequence[Any]], tuple[Mapping[str, Any], Sequence[str]]]

_ENTRY_OVERHEAD_BYTES = 512
# The rest is for the session's own observation.
_MAX_ENTRY_BYTES_PER_WRITE = MAX_WRITE_BYTES - 64 * MAX_INLINE_BYTES


@dataclass(frozen=True, slots=True)
class _Entry:
    value: Any
    content: str
    unique_id: str | None


class Sessions:
    def __init__(self, client: Client, prefix: str, name: str, fields: Mapping[str, str]) -> None:
        """`fields` are the framework's own, which a `Describe` sets."""
        self.type, self._entry_type = f"{name}_session", f"{name}_entry"
        own = {"count": "integer", "transcripts": "map", **fields}
        entry = {"place": "text", "content": "text"}
        types = {
            self.type: RecordType("An agent's session.", own, ["project_key"]),
            self._entry_type: RecordType(
                "An entry of an agent's session.", entry, ["place"], ("session", self.type)
            ),
        }
        self.records = Records(client, prefix, types)

    def names(self, key: str) -> list[str]:
        return sorted(transcripts_of(self.records.live(self.type, key)))

    def read(self, key: str, name: str, limit: int | None = None) -> list[Any] | None:
        """The last entries, oldest first. None if there is no such transcript."""
        session = self.records.live(self.type, key)
        if name not in transcripts_of(session):
            return None
        return [self._value(each) for each in self._latest(session, name, limit)][::-1]

    def append(
        self,
        key: str,
        name: str,
        values: Sequence[Any],
        describe: Describe,
        id_of: Callable[[Any], str | None] = lambda _: None,
    ) -> None:
        """An entry whose ID the transcript already has is left out."""
        owner_id = self.records.id_of(self.type, key)
        texts = [json.dumps(value) for value in values]
        contents = [self.records.pack_json(owner_id, text) for text in texts]
        entries = list(map(_Entry, values, contents, map(id_of, values)))
        for batch in _batches(entries):
            self._in_turn(key, partial(self._append, key, name, batch, describe))

    def pop(self, key: str, name: str) -> Any:
        def take_last(session: Snapshot | None) -> Any:
            for last in self._latest(session, name, 1):
                value = self._value(last)
                self._change(key, session, {}, [deletion(last.entity_id)])
                return value
            return None

        return self._in_turn(key, take_last)

    def clear(self, key: str, name: str | None, fields: Mapping[str, Any]) -> None:
        """One transcript, or all of them."""

        def forget(session: Snapshot | None) -> list[str]:
            known = transcripts_of(session)
            kept = {each: known[each] for each in known if name not in (each, None)}
            if kept != known:
                self._change(key, session, {"transcripts": kept, **fields}, [])
            return [known[each] for each in known if each not in kept]

        for generation in self._in_turn(key, forget):
            where = under("place", f"{generation}:")
            self.records.delete(self.records.find(self._entry_type, where, fields=["place"]))

    def _append(
        self,
        key: str,
        name: str,
        entries: Sequence[_Entry],
        describe: Describe,
        session: Snapshot | None,
    ) -> None:
        transcripts = transcripts_of(session)
        generation = transcripts.get(name) or secrets.token_hex(16)
        owner = Reference(self.records.id_of(self.type, key))
        named = [key_of(generation, "id", e.unique_id) for e in entries if e.unique_id]
        seen = set(self.records.get(self._entry_type, named))
        count = session.fields["count"] if session else 0
        drafts, added = [], []
        for entry in entries:
            place = f"{generation}:{count:012}"
            entry_key = key_of(generation, "id", entry.unique_id) if entry.unique_id else place
            if entry_key not in seen:
                seen.add(entry_key)
                own = {"place": place, "session": owner, "content": entry.content}
                record = Record(self._entry_type, entry_key, own, [entry.content])
                drafts += self.records.drafts(record)
                added.append(entry.value)
                count += 1
        if added:
            described, contents = describe(session if name in transcripts else None, added)
            fields = {"count": count, **described}
            if name not in transcripts:
                fields["transcripts"] = transcripts | {name: generation}
            self._change(key, session, fields, drafts, contents)

    def _change(
        self,
        key: str,
        session: Snapshot | None,
        fields: Mapping[str, Any],
        others: Sequence[Draft],
        contents: Sequence[str] = (),
    ) -> None:
        options: dict[str, Any] = {"expected_version": 0}
        if session:
            fields = {"count": session.fields["count"], **fields}
            options = {"expected_version": session.version, "observed_at": time_after(session)}
        own = self.records.drafts(Record(self.type, key, fields, contents), **options)
        self.records.write([*own, *others])

    def _in_turn(self, key: str, change: Callable[[Snapshot | None], T]) -> T:
        """Make a change to the session as it is, and again whenever another writer was ahead."""
        session = self.records.get(self.type, [key]).get(key)
        while True:
            try:
                return change(session)
            except NeotomaError as error:
                if error.reason != "VERSION_MISMATCH":
                    raise
                tried, session = session, self.records.get(self.type, [key]).get(key)
                if session == tried:
                    raise

    def _latest(self, session: Snapshot | None, name: str, limit: int | None) -> list[Snapshot]:
        generation = transcripts_of(session).get(name)
        if not generation:
            return []
        size = MAX_PAGE_SIZE if limit is None else limit
        where = under("place", f"{generation}:")
        found = self.records.find(
            self._entry_type, where, sort="-place", fields=["content"], page_size=size
        )
        return list(islice(found, limit))

    def _value(self, entry: Snapshot) -> Any:
        return json.loads(self.records.unpack_json(entry.fields["content"]))


def transcripts_of(session: Snapshot | None) -> dict[str, str]:
    """Their generations, by name."""
    return session.fields["transcripts"] if session and not session.deleted else {}


def _batches(entries: Sequence[_Entry]) -> Iterator[list[_Entry]]:
    batch: list[_Entry] = []
    room = _MAX_ENTRY_BYTES_PER_WRITE
    for entry in entries:
        size_bytes = len(entry.content) + len(entry.unique_id or "") + _ENTRY_OVERHEAD_BYTES
        if batch and (size_bytes > room or len(batch) == MAX_WRITE_OBSERVATIONS - 1):
            yield batch
            batch, room = [], _MAX_ENTRY_BYTES_PER_WRITE
        batch.append(entry)
        room -= size_bytes
    if batch:
        yield batch
