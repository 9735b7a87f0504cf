"""Erasing takes two calls: one plans, and the other destroys no more than the plan shows."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Self

from neotoma._client.connection import Session
from neotoma._client.drafts import Draft, about
from neotoma._client.own_types import every
from neotoma._client.peers import PeerStatus, list_peers
from neotoma._client.queries import list_entities
from neotoma._client.schemas import list_schemas, parts_of
from neotoma._client.steps import Method, Operation, Pause, Receive, exchange
from neotoma._client.values import (
    Reference,
    Words,
    checked_entity_id,
    checked_flag,
    checked_texts,
    entity_type_of,
)
from neotoma._client.writes import write
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma._protocol.limits import MAX_PAGE_SIZE, MAX_WRITE_OBSERVATIONS
from neotoma.v1 import erasure_service_pb2 as service
from neotoma.v1.observation_pb2 import Erasure, Observation

_PREVIEW = Method("ErasureService/PreviewErasure", service.PreviewErasureResponse, streams=True)
_STATUS = Method("ErasureService/GetErasureStatus", service.GetErasureStatusResponse)
_PLACE_KINDS = Words(service.ErasurePlaceKind.DESCRIPTOR)
_STATES = Words(service.ErasureState.DESCRIPTOR)
# Every observation has a type. This is the one for erasing a source that nothing cites.
_UNCITED_TYPE = "source"
_MAX_NAMED = 10_000
_PEER_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class ErasableEntity:
    entity_id: str
    merged_ids: list[str]
    version: int
    observation_count: int
    link_count: int
    # For a part of a thread: the conversation that it is, or is in.
    conversation_id: str | None

    @classmethod
    def from_message(cls, message: service.ErasableEntity) -> Self:
        return cls(
            message.entity_id,
            message.merged_ids[:],
            message.version,
            message.observation_count,
            message.link_count,
            message.conversation_id or None,
        )


@dataclass(frozen=True, slots=True)
class ErasableSource:
    source_id: str
    name: str
    size_bytes: int
    citing_types: list[str]
    # The types of the entities that cite it too, and are not erased.
    other_citing_types: list[str]
    # As for an observation, if it is a reason that is listed only for a name that it holds.
    mention: str | None = None
    is_partial: bool = False

    @classmethod
    def from_message(cls, message: service.ErasableSource) -> Self:
        types = message.citing_types[:], message.other_citing_types[:]
        mention = message.mention or None, message.is_partial
        return cls(message.source_id, message.name, message.size_bytes, *types, *mention)


@dataclass(frozen=True, slots=True)
class ErasableObservation:
    observation_id: str
    entity_id: str
    # The first 20 that it sets, or a link's kind.
    fields: list[str]
    # The name or identifier that it holds, and whether that is only a key or a part of a name.
    mention: str | None
    is_partial: bool

    @classmethod
    def from_message(cls, message: service.ErasableObservation) -> Self:
        ids = message.observation_id, message.entity_id
        return cls(*ids, message.fields[:], message.mention or None, message.is_partial)


@dataclass(frozen=True, slots=True)
class ErasurePlan:
    # What `erase` destroys. The threads are their conversations and their messages.
    entities: list[ErasableEntity]
    threads: list[ErasableEntity]
    sources: list[ErasableSource]
    # What it leaves, although that may hold the same information.
    kept_threads: list[ErasableEntity]
    kept_sources: list[ErasableSource]
    referrer_ids: list[str]
    # Single observations that it destroys, and those that it leaves although they hold a name.
    observations: list[ErasableObservation] = field(default_factory=list)
    mentions: list[ErasableObservation] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ErasurePlace:
    # "tables", "indexes", "files", "statement_log" or "peer".
    kind: str
    # A peer's, for an admin.
    name: str
    # "done", "pending" or "beyond_reach".
    state: str
    # Unless it is done: why not, and what to do.
    detail: str

    @classmethod
    def from_message(cls, message: service.ErasurePlace) -> Self:
        return cls(_PLACE_KINDS[message.kind], message.name, _STATES[message.state], message.detail)


@dataclass(frozen=True, slots=True)
class Erased:
    position: int
    # The peers that are not known to have applied every erasure. None unless the key is an admin.
    pending_peers: list[str] | None
    # As `erasure_status` gave them just afterwards. Empty after a dry run, or if it gave no answer.
    places: list[ErasurePlace] = field(default_factory=list)


def plan_erasure(
    session: Session,
    *entity_ids: str,
    observation_ids: Iterable[str] = (),
    source_ids: Iterable[str] = (),
    names: Iterable[str] = (),
    with_sources: bool = False,
    with_threads: bool = False,
    with_mentions: bool = False,
) -> Operation[ErasurePlan]:
    """Find what erasing these would destroy, and what it would leave. It changes nothing.

    It looks for mentions of the first entity, of the others of its type, and of `names`.
    """
    checked_flag(with_sources, "with_sources")
    request = service.PreviewErasureRequest(
        space=session.space,
        entity_ids=[checked_entity_id(entity_id, "entity_ids") for entity_id in entity_ids],
        source_ids=checked_texts(source_ids, "source_ids"),
        with_threads=checked_flag(with_threads, "with_threads"),
        observation_ids=checked_texts(observation_ids, "observation_ids"),
        names=checked_texts(names, "names"),
        find_mentions=True,
        with_mentions=checked_flag(with_mentions, "with_mentions"),
    )
    if request.observation_ids or request.names or with_mentions:
        yield from erasure_status(session)  # A server too old for this would ignore those.
    plan, named = ErasurePlan([], [], [], [], [], []), set(request.source_ids)
    parts = yield from _part_ids(session, entity_ids)
    others = request.source_ids, request.observation_ids, request.names
    room = max(0, _MAX_NAMED - len(entity_ids) - sum(map(len, others)))
    request.entity_ids.extend(parts[:room])
    requests = [request]
    for start in range(room, len(parts), _MAX_NAMED):
        more = parts[start : start + _MAX_NAMED]
        requests.append(
            service.PreviewErasureRequest(
                space=session.space, entity_ids=more, with_threads=with_threads
            )
        )
    threads = plan.threads if with_threads else plan.kept_threads
    sources: dict[str, ErasableSource] = {}
    for each in requests:
        response = yield from exchange(session, _PREVIEW, each, math.inf)
        while response is not None:
            plan.entities.extend(map(ErasableEntity.from_message, response.entities))
            threads.extend(map(ErasableEntity.from_message, response.thread_entities))
            for source in map(ErasableSource.from_message, response.sources):
                if source.source_id not in sources or sources[source.source_id].mention:
                    sources[source.source_id] = source
            plan.referrer_ids.extend(response.referrer_ids)
            plan.observations.extend(map(ErasableObservation.from_message, response.observations))
            plan.mentions.extend(map(ErasableObservation.from_message, response.mentions))
            response = yield Receive()
    for source in sources.values():
        is_taken = with_sources or source.source_id in named
        if source.mention:
            is_taken = with_mentions and not source.is_partial
        (plan.sources if is_taken else plan.kept_sources).append(source)
    # The parts go first, so that after an interruption their whole still finds the rest.
    is_part = set(parts).__contains__
    plan.entities.sort(key=lambda entity: not is_part(entity.entity_id))
    plan.referrer_ids[:] = filterfalse(is_part, plan.referrer_ids)
    for found in (plan.observations, plan.mentions):
        found[:] = [each for each in found if not is_part(each.entity_id)]
    return plan


def _part_ids(session: Session, entity_ids: Sequence[str]) -> Operation[list[str]]:
    """A document's passages, also those that an edit has deleted, are erased with it."""
    schemas = (yield from list_schemas(session)) if entity_ids else []
    found: set[str] = set()
    for entity_id in entity_ids:
        for type, sequence in parts_of(entity_type_of(entity_id), schemas).items():
            listing = list_entities(
                session,
                type,
                where=[(sequence["group"], "=", Reference(entity_id))],
                fields=[sequence["group"]],
                include_deleted=True,
                page_size=MAX_PAGE_SIZE,
            )
            found.update(part.entity_id for part in (yield from every(listing)))
    return sorted(found.difference(entity_ids))


def erase(
    session: Session,
    plan: ErasurePlan,
    *,
    dry_run: bool = False,
    peer_wait_seconds: float = 5,
    on_progress: Callable[[int, int], object] | None = None,
) -> Operation[Erased]:
    """Destroy what `plan_erasure` showed, for good. If an entity has changed since, it is refused.

    Connected peers are then given a few seconds to report that they have applied it.
    `on_progress` is given the number of steps done, and their total.
    """
    if not isinstance(plan, ErasurePlan):
        raise invalid("plan", "Expected what plan_erasure returned.")
    first, *others = _writes(plan)
    if not first:
        if checked_flag(dry_run, "dry_run"):
            return Erased(0, None)
        raise invalid("plan", "It takes nothing. Give an ID, or take the mentions that it lists.")
    # Whatever can be refused now is, before anything is destroyed.
    steps = [(drafts, True) for drafts in others] + [(first, checked_flag(dry_run, "dry_run"))]
    steps += [] if dry_run else [(drafts, False) for drafts in others]
    position = 0
    for done, (drafts, is_dry_run) in enumerate(steps):
        try:
            position = (yield from write(session, drafts, dry_run=is_dry_run)).position
        except NeotomaError as error:
            if done > len(others):
                error.message += " A part of the plan has been erased. Plan again for the rest."
            raise
        if on_progress:
            on_progress(done + 1, len(steps))
    if dry_run:
        return Erased(position, None)
    deadline = time.monotonic() + peer_wait_seconds
    pending_peers = yield from _pending_peers(session, deadline)
    return Erased(position, pending_peers, (yield from _places(session, deadline)))


def erasure_status(session: Session) -> Operation[list[ErasurePlace]]:
    """Each place where the space's erasures are done, pending or beyond reach."""
    request = service.GetErasureStatusRequest(space=session.space)
    response = yield from exchange(session, _STATUS, request)
    return list(map(ErasurePlace.from_message, response.places))


def _writes(plan: ErasurePlan) -> Iterator[list[Draft]]:
    """The named entities go last, so that a new plan finds whatever an interruption has left."""
    drafts: list[Draft] = []
    for group in (
        *map(_of_source, plan.sources),
        *map(_of_observation, plan.observations),
        *map(_of_entity, plan.threads + plan.entities),
    ):
        # A survivor and its members share a version, which the first write would change.
        if drafts and len(drafts) + len(group) > MAX_WRITE_OBSERVATIONS:
            yield drafts
            drafts = []
        drafts += group
    yield drafts


def _of_source(source: ErasableSource) -> list[Draft]:
    return [
        Draft(Observation(entity_type=entity_type, erase=Erasure(source_id=source.source_id)))
        for entity_type in source.citing_types or [_UNCITED_TYPE]
    ]


def _of_observation(observation: ErasableObservation) -> list[Draft]:
    draft = about(observation.entity_id, None)
    draft.observation.erase.observation_id = observation.observation_id
    return [draft]


def _of_entity(entity: ErasableEntity) -> list[Draft]:
    drafts = [about(entity_id, None) for entity_id in (*entity.merged_ids, entity.entity_id)]
    for draft in drafts:
        draft.observation.erase.SetInParent()
        draft.observation.expected_version = entity.version
    return drafts


def _places(session: Session, deadline: float) -> Operation[list[ErasurePlace]]:
    request = service.GetErasureStatusRequest(space=session.space)
    while True:
        try:
            places = (yield from exchange(session, _STATUS, request)).places
        except NeotomaError:  # The erasure is stored, and must not seem to have failed.
            return []
        if not any(place.is_on_its_way for place in places) or time.monotonic() >= deadline:
            return list(map(ErasurePlace.from_message, places))
        yield Pause(_PEER_POLL_SECONDS)


def _pending_peers(session: Session, deadline: float) -> Operation[list[str] | None]:
    while True:
        try:
            statuses = yield from _statuses(session)
        except NeotomaError:  # Most keys may not list peers, and the erasure is done either way.
            return None
        pending = [status for status in statuses if status.unapplied_erasure_count]
        is_on_its_way = any(status.state == "live" and status.lag_out for status in pending)
        if not is_on_its_way or time.monotonic() >= deadline:
            return [status.peer.name for status in pending]
        yield Pause(_PEER_POLL_SECONDS)


def _statuses(session: Session) -> Operation[list[PeerStatus]]:
    page = yield from list_peers(session)
    statuses = list(page.items)
    while page.fetch_next:
        page = yield from page.fetch_next()
        statuses += page.items
    return statuses
