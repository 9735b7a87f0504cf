"""Appends writes that were accepted elsewhere. Nothing is refused, and what is known or
erased is skipped.
"""

from collections.abc import Sequence
from dataclasses import replace

from neotoma.v1.write_service_pb2 import ObservationResult, WriteResponse
from neotoma_server.core.arrivals import Arrival
from neotoma_server.core.records import Record, facts_of
from neotoma_server.store import log, replies, tables
from neotoma_server.write.admission import replay_key_of
from neotoma_server.write.appending import append, record_built_in_schemas
from neotoma_server.write.erasing import is_erased_already
from neotoma_server.write.workspace import Workspace


def receive(workspace: Workspace, arrivals: Sequence[Arrival], via: str | None) -> int:
    """Returns how many observations were new. `via` is the ID of the peer that sent them."""
    news = _not_yet_in_log(workspace, arrivals)
    records = [record for _, of_write in news for record in of_write]
    workspace.load_entities({end for r in records for end in (r.entity_id, r.to_entity_id)} - {""})
    workspace.observations(named for r in records for named in r.observation.supersedes)
    own: dict[bytes, list[Record]] = {}
    added = 0
    for arrival, of_write in news:
        placed = _append(workspace, arrival, of_write, via)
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
    answered = replies.first_replies(workspace.connection, workspace.space, own)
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
        row = replies.reply_row(workspace.space, replay_key, reply)
        workspace.changes.inserts[tables.replies].append(row)
