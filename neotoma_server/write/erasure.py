"""Applies erasures, which destroy content and leave everything that proves the log.

An erasure reaches what was accepted up to its own receipt's time, on whichever instance and in
whatever order the two arrive. Clocks differ, so an origin dates an erasure after all that it holds
of the entity, and whatever it accepts on the entity later, after the erasure.

The erasure of a single observation is that of its entity, narrowed to the one ID. It reaches no
observation of another entity, so a peer that may erase one type cannot erase another.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import filterfalse

from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE, Observation
from neotoma.v1.write_pb2 import Resolution
from neotoma_server.core.kinds import ERASABLE_KINDS
from neotoma_server.core.records import Record
from neotoma_server.store import erasures, links, log
from neotoma_server.store.search import forget
from neotoma_server.write.links import row_of
from neotoma_server.write.replay import replay_entities
from neotoma_server.write.workspace import Affected, Outcome, Workspace


def earliest_acceptance_us(
    workspace: Workspace, observations: Sequence[Observation], resolutions: Sequence[Resolution]
) -> int:
    ends = {end for found in resolutions for end in (found.entity_id, found.to_entity_id)} - {""}
    if not observations[0].HasField("erase"):
        return _erased_until_us(workspace, ends) + 1
    workspace.flush()
    return erasures.last_accepted_us(workspace.connection, workspace.space, ends)


def is_erased_already(workspace: Workspace, record: Record) -> bool:
    """For a record that has yet to enter the log."""
    ends = filter(None, (record.entity_id, record.to_entity_id))
    return record.kind in ERASABLE_KINDS and (
        record.write.accepted_at_us <= _erased_until_us(workspace, ends)
    )


def without_erased_observations(workspace: Workspace, records: list[Record]) -> list[Record]:
    """Of records that have yet to enter the log, those that no erasure names, there or in them."""
    entity_ids = {record.entity_id for record in records} - {""}
    marked = [each for each in entity_ids if workspace.own_row(each).erased_until_us]
    known = log.statements_by(
        workspace.connection, workspace.space, marked, [OBSERVATION_KIND_ERASE]
    )
    until_us: dict[tuple[str, str], int] = {}
    for erasure in sorted([*known, *records], key=lambda record: record.write.accepted_at_us):
        if observation_id := erasure.observation.erase.observation_id:
            until_us[erasure.entity_id, observation_id] = erasure.write.accepted_at_us

    def is_erased(record: Record) -> bool:
        reach_us = until_us.get((record.entity_id, record.observation_id))
        is_named = reach_us is not None and record.write.accepted_at_us <= reach_us
        return is_named and record.kind in ERASABLE_KINDS

    return list(filterfalse(is_erased, records))


def _erased_until_us(workspace: Workspace, entity_ids: Iterable[str]) -> int:
    return max((workspace.own_row(end).erased_until_us for end in entity_ids), default=0)


def apply_erasures(workspace: Workspace, records: list[Record]) -> list[Outcome]:
    """A run of erasures, as of a survivor and its members, replays each survivor once."""
    connection, space = workspace.connection, workspace.space
    of_entities = [record for record in records if record.entity_id]
    workspace.load_entities(record.entity_id for record in of_entities)
    workspace.flush()
    workspace.note_erasure()
    _destroy(workspace, of_entities)
    for record in records:
        if not record.entity_id:
            erasures.drop_source(connection, space, record.observation.erase.source_id)
    # Whatever an entity was once merged with has copies of its claims.
    entity_ids = {record.entity_id for record in of_entities}
    merges = log.merge_records(connection, space, entity_ids, records[-1].position)
    entity_ids.update(end for merge in merges for end in (merge.entity_id, merge.target) if end)
    erasures.drop_keyframes(connection, space, entity_ids)
    forget(workspace.instance.database, connection, space, entity_ids)

    last_positions = {workspace.entity(r.entity_id): r.position for r in of_entities}
    changes = replay_entities(workspace, last_positions)
    outcomes = []
    for record in records:
        affected = Affected("")
        if record.entity_id:
            entity = workspace.entity(record.entity_id)
            affected = Affected(entity.entity_id)
            if record.position == last_positions[entity]:
                affected.change = changes[entity]
        outcomes.append(Outcome(record, [affected]))
    return outcomes


def _destroy(workspace: Workspace, records: list[Record]) -> None:
    if not records:
        return
    connection, space = workspace.connection, workspace.space
    by_time, observations_by_time = defaultdict(set), defaultdict(set)
    named = log.known_observations(connection, space, filter(None, (r.target for r in records)))
    for record in records:
        own = workspace.own_row(record.entity_id)
        own.erased_until_us = max(own.erased_until_us, erasures.reach_us(record))
        workspace.touch(own, record.position)
        if not record.target:
            by_time[own.erased_until_us].add(own.entity_id)
        elif record.target in named and named[record.target].entity_id == record.entity_id:
            observations_by_time[record.write.accepted_at_us].add(record.target)
    for until_us, entity_ids in by_time.items():
        erasures.blank(connection, space, entity_ids, until_us)
    for until_us, observation_ids in observations_by_time.items():
        erasures.blank_observations(connection, space, observation_ids, until_us)

    survivor_ids = {r.entity_id: workspace.entity(r.entity_id).entity_id for r in records}
    erasures.drop_links(connection, space, survivor_ids)
    history = workspace.history(records[0].position - 1)
    remaining = [*history.links_from(survivor_ids), *history.links_to(survivor_ids)]
    if latest := {link.position: row_of(workspace, link) for link in remaining}:
        links.queue(workspace.changes, latest.values())
        workspace.flush()
