"""Extends the log, and reduces and signals each observation that it adds.

`accept` signs a receipt for a write of which this instance is the origin. `receive` takes writes
that were accepted elsewhere, and skips what is known or erased. Both end in `append`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256

from neotoma._protocol.identity import observation_id_of
from neotoma._protocol.merkle import Frontier, leaf_hash
from neotoma._protocol.signing import RECEIPT_TAG, sign_write
from neotoma.v1.event_pb2 import Event
from neotoma.v1.event_service_pb2 import WatchResponse
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import (
    TIER_SIGNED,
    Receipt,
    Resolution,
    SignedReceipt,
    SignedWrite,
    Writer,
)
from neotoma.v1.write_service_pb2 import ObservationResult, WriteResponse
from neotoma_server.core.arrivals import Arrival
from neotoma_server.core.built_in_schemas import BUILT_IN_SCHEMAS
from neotoma_server.core.cursors import AFTER_ALL_EVENTS, next_chain
from neotoma_server.core.identity import entity_id_by_key, write_id_of
from neotoma_server.core.limits import MAX_EVENT_FIELDS
from neotoma_server.core.names import INSTANCE_NAME, type_of
from neotoma_server.core.records import Record, Values, WriteContext, facts_of
from neotoma_server.core.values import timestamp
from neotoma_server.store import log, writes
from neotoma_server.store.events import EventBatch, queue_events
from neotoma_server.write.admission import replay_key_of
from neotoma_server.write.erasure import (
    earliest_acceptance_us,
    is_erased_already,
    without_erased_observations,
)
from neotoma_server.write.reduction import reduce_records
from neotoma_server.write.workspace import Affected, Outcome, Workspace


def accept(
    workspace: Workspace,
    signed: SignedWrite,
    observations: Sequence[Observation],
    resolutions: Sequence[Resolution],
    writer: Writer,
    written_at_us: int,
    values: Sequence[Values] = (),
) -> tuple[SignedReceipt, list[Outcome]]:
    """Append a write of which this instance is the origin."""
    instance = workspace.instance
    now_us = workspace.next_recorded_at_us()
    accepted_at_us = max(now_us, earliest_acceptance_us(workspace, observations, resolutions))
    write = WriteContext(write_id_of(signed.header), written_at_us, now_us, writer, accepted_at_us)
    receipt = Receipt(
        origin_key=instance.key.public_key,
        write_id=write.write_id,
        accepted_at=timestamp(accepted_at_us),
        tier=writer.tier,
        writer_name=writer.name,
        writer_first_key=writer.first_key,
        resolutions=resolutions,
    ).SerializeToString()
    signed_receipt = SignedReceipt(
        receipt=receipt, signature=instance.key.sign(RECEIPT_TAG + receipt)
    )
    first = workspace.head.position + 1
    records = [
        Record(
            first + index,
            observation_id_of(write.write_id, index, resolution.entity_id),
            resolution.entity_id,
            observations[index],
            write,
            index,
            resolution.to_entity_id,
            values[index] if values else None,
        )
        for index, resolution in enumerate(resolutions)
    ]
    return signed_receipt, append(workspace, signed, signed_receipt, records)


def record_built_in_schemas(workspace: Workspace, observations: Sequence[Observation]) -> None:
    """Give each type that is being used for the first time its built-in schema, if there is one."""
    types = sorted({o.entity_type for o in observations if not o.HasField("erase")})
    patches = [
        Observation(entity_type=entity_type, schema=BUILT_IN_SCHEMAS[entity_type])
        for entity_type in filter(workspace.catalog.lacks_built_in, types)
    ]
    if patches:
        _record_as_instance(workspace, patches, [Resolution()] * len(patches))


def record_if_absent(workspace: Workspace, observation: Observation) -> None:
    """Make the entity that the observation names by key, unless it exists."""
    entity_id = entity_id_by_key(observation.entity_type, observation.key)
    if not workspace.entity(entity_id).exists:
        record_built_in_schemas(workspace, [observation])
        _record_as_instance(workspace, [observation], [Resolution(entity_id=entity_id)])


def _record_as_instance(
    workspace: Workspace, observations: Sequence[Observation], resolutions: Sequence[Resolution]
) -> None:
    instance = workspace.instance
    now_us = instance.clock.now_us()
    signed = sign_write(
        instance.key,
        observations,
        instance_id=instance.instance_id,
        space=workspace.space,
        written_at_us=now_us,
    )
    writer = Writer(
        name=INSTANCE_NAME,
        public_key=instance.key.public_key,
        tier=TIER_SIGNED,
        origin=instance.instance_id,
    )
    accept(workspace, signed, observations, resolutions, writer, now_us)


def append(
    workspace: Workspace,
    signed: SignedWrite,
    receipt: SignedReceipt,
    records: list[Record],
    via: str | None = None,
) -> list[Outcome]:
    """Log and reduce records that take the next positions. This checks and refuses nothing."""
    space, first, write = workspace.space, records[0].position, records[0].write
    changes = workspace.changes
    log.queue_write(changes, space, first, write, signed, receipt, via)
    head, chains = workspace.head, {}
    chain, frontier = head.chain, Frontier(head.position, head.frontier)
    receipt_hash, bodies = sha256(receipt.receipt).digest(), signed.observations
    for record in records:
        chain = chains[record.position] = next_chain(chain, record.observation_id)
        subtree = frontier.add(leaf_hash(receipt_hash, record.index, write.recorded_at_us))
        log.queue_observation(changes, space, record, first, chain, subtree, bodies[record.index])

    outcomes = reduce_records(workspace, records)

    workspace.head = log.Head(
        space,
        frontier.size,
        chain,
        frontier.packed(),
        workspace.catalog.position,
        write.recorded_at_us,
    )
    events = WatchResponse()
    add_events(events, workspace, outcomes, chains)
    store_events(events, workspace, frontier.size, chain)
    return outcomes


def store_events(events: WatchResponse, workspace: Workspace, last: int, chain: bytes) -> None:
    """Those of the write that ends at the position `last`."""
    queue_events(workspace.changes, workspace.space, last, chain, events)
    workspace.event_batches.append(EventBatch(last, chain, events.events))


def add_events(
    into: WatchResponse, workspace: Workspace, outcomes: list[Outcome], chains: Mapping[int, bytes]
) -> None:
    """In one message, they take a fraction of the memory that they would apart."""
    write = outcomes[0].record.write
    # Setting fields one by one is several times faster than passing them.
    shared = Event(
        writer=write.writer,
        observed_at=timestamp(write.written_at_us),
        recorded_at=timestamp(write.recorded_at_us),
    ).SerializeToString()
    for outcome in outcomes:
        record, last = outcome.record, len(outcome.affected) - 1
        for index, affected in enumerate(outcome.affected):
            event = into.events.add()
            event.MergeFromString(shared)
            event_index = index if index < last else AFTER_ALL_EVENTS
            event.cursor = workspace.cursors.encode(
                record.position, chains[record.position], event_index
            )
            event.position = record.position
            event.kind = record.kind
            event.entity_type = (
                type_of(affected.entity_id)
                or affected.entity_type
                or record.observation.entity_type
            )
            event.observation_id = record.observation_id
            if outcome.reverted_by:
                event.reverted = True
            if record.observed_at_us != write.written_at_us:
                event.observed_at.CopyFrom(timestamp(record.observed_at_us))
            _describe(event, affected)


def _describe(event: Event, affected: Affected) -> None:
    event.entity_id, event.created = affected.entity_id, affected.created
    if affected.vanished or affected.entities_changed:
        event.vanished, event.entities_changed = affected.vanished, affected.entities_changed
    for name in ("fields_changed", "conflicts_opened", "conflicts_closed"):
        if fields := getattr(affected.change, name):
            getattr(event, name).extend(fields[:MAX_EVENT_FIELDS])
            if len(fields) > MAX_EVENT_FIELDS:
                event.fields_truncated = True
    if affected.other_entity_id:
        event.other_entity_id = affected.other_entity_id
        event.is_target = affected.is_target
        event.link_kind = affected.link_kind
        event.reference_change = affected.reference_change


def receive(workspace: Workspace, arrivals: Sequence[Arrival], via: str | None) -> int:
    """Returns how many observations were new. `via` is the ID of the peer that sent them."""
    news = _not_yet_in_log(workspace, arrivals)
    records = [record for _, of_write in news for record in of_write]
    workspace.load_entities({end for r in records for end in (r.entity_id, r.to_entity_id)} - {""})
    workspace.observations(named for r in records for named in r.observation.supersedes)
    kept = {record.observation_id for record in without_erased_observations(workspace, records)}
    own: dict[bytes, list[Record]] = {}
    added = 0
    for arrival, of_write in news:
        placed = _append(workspace, arrival, [r for r in of_write if r.observation_id in kept], via)
        added += len(placed)
        writer = arrival.write.writer
        if placed and writer.origin == workspace.instance.instance_id:
            replay_key = replay_key_of(writer, arrival.header, arrival.write.write_id)
            own.setdefault(replay_key, placed)
    if own:
        _restore_replies(workspace, own)
    return added


def _not_yet_in_log(
    workspace: Workspace, arrivals: Sequence[Arrival]
) -> list[tuple[Arrival, list[Record]]]:
    ids = (record.observation_id for arrival in arrivals for record in arrival.records)
    known = set(log.known_observations(workspace.connection, workspace.space, ids))
    news = []
    for arrival in arrivals:
        if records := [record for record in arrival.records if record.observation_id not in known]:
            known.update(record.observation_id for record in records)
            # An honest origin never mixes the two, and apart they mean the same in any order.
            erasures = [record for record in records if record.observation.HasField("erase")]
            others = [record for record in records if not record.observation.HasField("erase")]
            news += [(arrival, part) for part in (erasures, others) if part]
    return news


def _append(
    workspace: Workspace, arrival: Arrival, records: list[Record], via: str | None
) -> list[Record]:
    records = [record for record in records if not is_erased_already(workspace, record)]
    if not records:
        return []
    observations = [record.observation for record in records]
    record_built_in_schemas(workspace, [o for o in observations if not o.schema.built_in])
    write = replace(arrival.write, recorded_at_us=workspace.next_recorded_at_us())
    placed = [
        Record(
            position, r.observation_id, r.entity_id, r.observation, write, r.index, r.to_entity_id
        )
        for position, r in enumerate(records, workspace.head.position + 1)
    ]
    append(workspace, arrival.accepted.write, arrival.accepted.receipt, placed, via)
    return placed


def _restore_replies(workspace: Workspace, own: dict[bytes, list[Record]]) -> None:
    """These writes were made here and lost in a restore. Sent again, they must be replays."""
    answered = writes.first_replies(workspace.connection, workspace.space, own)
    for replay_key in own.keys() - answered.keys():
        results = [
            ObservationResult(
                entity_id=record.entity_id,
                observation_id=record.observation_id,
                position=record.position,
                applied=sorted(facts_of(record.observation).fields),
            )
            for record in own[replay_key]
        ]
        reply = WriteResponse(position=results[-1].position, results=results)
        writes.queue_reply(workspace.changes, workspace.space, replay_key, reply)
