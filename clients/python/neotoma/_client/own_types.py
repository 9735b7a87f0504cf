"""Types that the client defines for itself when it first needs them, and bulk writes to them.

The server has no built-in schema for these, since users may have types of the same names. One that
is in use with another shape is left alone, and the caller may choose a prefix instead.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from neotoma._client.connection import Session
from neotoma._client.drafts import Draft, restoration, schema_patch
from neotoma._client.field_settings import Settings
from neotoma._client.queries import entity_types
from neotoma._client.schemas import Schema, get_schema
from neotoma._client.steps import Operation, Page
from neotoma._client.writes import log_entries, send, signed
from neotoma._protocol.errors import NeotomaError
from neotoma._protocol.limits import MAX_WRITE_BYTES, MAX_WRITE_OBSERVATIONS
from neotoma.v1.history_service_pb2 import ListObservationsRequest
from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE, Observation
from neotoma.v1.write_service_pb2 import WARNING_KIND_ENTITY_DELETED, WriteResponse

T = TypeVar("T")
OnWrite = Callable[[Sequence[Observation], WriteResponse], None]

# Leaves room for each observation's salt and hash.
_BATCH_BYTES = MAX_WRITE_BYTES - 128 * MAX_WRITE_OBSERVATIONS


def evolving(type: str, **settings: Any) -> Settings:
    """A field whose new value is no conflict with its old one, whoever writes it."""
    return {"type": type, "strategy": "evolving", **settings}


@dataclass(frozen=True, slots=True)
class OwnType:
    name: str
    description: str
    fields: Mapping[str, Settings]
    sequence: Mapping[str, Any] | None = None

    def patches(self, session: Session) -> Operation[list[Draft]]:
        """What defines it, unless it is defined. Raises TYPE_IN_USE if its name is taken.

        Write it apart from the data, so that reverting the first import leaves it for the later.
        """
        try:
            schema = yield from get_schema(session, self.name)
        except NeotomaError as error:
            if error.reason != "SCHEMA_NOT_FOUND":
                raise
            if not (yield from entity_types(session, self.name)).items:
                return [self._patch()]
        else:
            if self.fits(schema):
                return []
        raise self.in_use()

    def in_use(self) -> NeotomaError:
        return NeotomaError(
            "FAILED_PRECONDITION",
            "TYPE_IN_USE",
            f"The type {self.name} is in use with another shape, so nothing was stored. "
            "Choose other names with a type prefix, as in --type-prefix my_.",
        )

    def erased_ids(self, session: Session) -> Operation[set[str]]:
        request = ListObservationsRequest(
            space=session.space, entity_types=[self.name], kinds=[OBSERVATION_KIND_ERASE]
        )
        return {entry.entity_id for entry in (yield from every(log_entries(session, request)))}

    def _patch(self) -> Draft:
        return schema_patch(
            self.name, self.fields, description=self.description, sequence=self.sequence
        )

    def fits(self, schema: Schema) -> bool:
        """Users may add fields to it, and change other settings."""
        return all(
            schema.fields.get(name, {}).get("type") == settings["type"]
            for name, settings in self.fields.items()
        )


def every(listing: Operation[Page[T]]) -> Operation[list[T]]:
    page = yield from listing
    items = list(page.items)
    while page.fetch_next:
        page = yield from page.fetch_next()
        items += page.items
    return items


def write_all(
    session: Session,
    drafts: Iterable[Draft],
    on_write: OnWrite = lambda *_: None,
    *,
    restores: bool = False,
) -> Operation[int | None]:
    """In order, in as many writes as it takes. Gives the last position, if there was a draft.

    With `restores`, facts about a deleted entity bring it back.
    """
    position = None
    for batch in batches(drafts):
        observations = [draft.observation for draft in batch]
        reply = yield from send(session, signed(session, observations, ""))
        session.saw(position := reply.position)
        on_write(observations, reply)
        restorations = []
        for observation, result in zip(observations, reply.results, strict=True):
            if restores and any(w.kind == WARNING_KIND_ENTITY_DELETED for w in result.warnings):
                restorations.append(restoration(result.entity_id))
                restorations[-1].observation.source.source_id = observation.source.source_id
        position = (yield from write_all(session, restorations, on_write)) or position
    return position


def batches(drafts: Iterable[Draft]) -> Iterator[list[Draft]]:
    batch: list[Draft] = []
    room = _BATCH_BYTES
    for draft in drafts:
        size_bytes = draft.observation.ByteSize()
        if batch and (size_bytes > room or len(batch) == MAX_WRITE_OBSERVATIONS):
            yield batch
            batch, room = [], _BATCH_BYTES
        batch.append(draft)
        room -= size_bytes
    if batch:
        yield batch
