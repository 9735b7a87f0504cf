"""The same writes give the same state, in whatever order they arrive.

An origin would refuse most orders: a retraction before its target, a merge into what has not
arrived, a cycle. Writes from another instance get no such checks, so these go in below them.
`MODEL_SEEDS=20` tells more stories than CI does.
"""

import os
from contextlib import closing
from dataclasses import replace
from random import Random

import pytest

from neotoma.keys import Key
from neotoma.signing import RECEIPT_TAG, instance_id_of
from neotoma.v1.observation_pb2 import Merge
from neotoma.v1.write_pb2 import Receipt, Resolution, SignedReceipt
from neotoma_server.core.values import timestamp
from neotoma_server.instance import open_instance
from neotoma_server.store import settings
from neotoma_server.write.log import append
from neotoma_server.write.workspace import Workspace
from tests.model import stories
from tests.model.checks import Checks
from tests.model.space import Space, kind_of
from tests.model.writers import signed_with_records
from tests.proofs.vandal import assert_rebuilds_alike, assert_sound
from tests.server.raw import Raw

WRITES = 70
MORE_STORIES = [(100 + seed, 0.2) for seed in range(int(os.environ.get("MODEL_SEEDS", "0")))]


def told_elsewhere(random, ending, revert_chance=0):
    """A story's writes as (signed write, receipt, records). `ending` gives it its last writes."""
    story, origin, writes = stories.Story(random, revert_chance), Key.generate(), []
    keys = {name: Key.generate() for name in ("first", "second", "third")}
    for is_ending, scenes in enumerate((story.writes(WRITES), ending(story))):
        for observations in scenes:
            story.now_us += stories.TICK_US * is_ending
            name = random.choice(sorted(keys))
            signed, records = signed_with_records(
                story, observations, name, keys[name], instance_id_of(origin.public_key)
            )
            story.records += records
            writes.append((signed, receipt_of(origin, records), records))
    return writes


def receipt_of(origin, records):
    write = records[0].write
    receipt = Receipt(
        origin_key=origin.public_key,
        write_id=write.write_id,
        accepted_at=timestamp(write.recorded_at_us),
        tier=write.writer.tier,
        writer_name=write.writer.name,
        resolutions=[
            Resolution(entity_id=record.entity_id, to_entity_id=record.to_entity_id)
            for record in records
        ],
    ).SerializeToString()
    return SignedReceipt(receipt=receipt, signature=origin.sign(RECEIPT_TAG + receipt))


def create_space(instance, space):
    with instance.database.writing() as connection:
        settings.create_space(connection, instance.instance_id, space)
        settings.record_change(connection, space, "owner", "space created", space)
        connection.commit()


def receive(instance, space, writes, random):
    while writes:
        count = random.choice([1, 3, 20])
        with instance.database.writing() as connection:
            workspace = Workspace(instance, connection, space)
            for signed, receipt, records in writes[:count]:
                first = workspace.head.position + 1
                write = replace(records[0].write, recorded_at_us=workspace.next_recorded_at_us())
                placed = [replace(r, position=first + r.index, write=write) for r in records]
                append(workspace, signed, receipt, placed)
            workspace.commit("")
        writes = writes[count:]


def merges_in_a_cycle():
    """Three entities merge in a ring, and a fourth, with the lowest ID of all, into the ring."""
    outsider, *ring = sorted(stories.PEOPLE)[:4]
    pairs = [(outsider, ring[1]), *zip(ring, [*ring[1:], ring[0]], strict=True)]
    return [[stories.about(member, merge=Merge(into_entity_id=into))] for member, into in pairs]


@pytest.mark.parametrize(("seed", "revert_chance"), [(2, 0.15), (9, 0), *MORE_STORIES])
def test_any_order_of_arrival_gives_the_models_state(server, seed, revert_chance):
    random = Random(seed)
    writes = told_elsewhere(random, lambda _: merges_in_a_cycle() * (seed % 2), revert_chance)
    model = Space([record for _, _, records in writes for record in records])
    orders = [writes, writes[::-1], *(random.sample(writes, len(writes)) for _ in range(2))]
    assert len({kind_of(record) for _, _, records in writes for record in records}) > 8

    instance, raw = open_instance(server.data_dir, server.database_url), Raw(server)
    with closing(instance.database), raw.channel:
        for number, order in enumerate(orders):
            create_space(instance, f"order{number}")
            receive(instance, f"order{number}", order, random)
            checks = Checks(raw, random, f"order{number}")
            present = checks.snapshots(model)
            position = checks.call("GetInfo").position
            assert checks.snapshots(model, {"known_at_position": position}) == present
            for entity_id in stories.KEYS:
                checks.links(model, entity_id)
            checks.timeline(model)
            checks.identifiers(model)
            for _ in range(10):
                checks.query(model)

        # Verify also checks which space a write was signed for.
        receive(instance, "default", orders[-1], random)
        assert_sound(server)
        assert_rebuilds_alike(instance, "default")
        assert_sound(server)
