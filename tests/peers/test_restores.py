"""Restores that are hard to notice, and too rare for a few seeds of the simulation to meet."""

import asyncio
from contextlib import aclosing
from itertools import count

import pytest

from neotoma.keys import Key
from neotoma.signing import sign_write
from neotoma.v1.replication_service_pb2 import LogPlace
from neotoma_server.core.errors import Refusal
from neotoma_server.signals.feed import Feeds
from neotoma_server.sync import sender
from tests.harness.wire import text_facts
from tests.peers.mock_peer import NEWER_FORMAT, Origin

WRITER = Key.generate()
START_US = 1_700_000_000 * 10**6


@pytest.fixture
def chain(five_nodes):
    """a, b and c, of which b is a peer of the other two."""
    a, b, c = five_nodes[:3]
    ticks = count(START_US)
    for node in (a, b, c):
        node.reset(lambda: next(ticks))
    for end in (a, c):
        end.add_peer(b)
        b.add_peer(end)
    return a, b, c


def signed_for(node, *entity_types, idempotency_key=""):
    return sign_write(
        WRITER,
        [text_facts(entity_type, "one", {"title": "Paint"}) for entity_type in entity_types],
        instance_id=node.instance.instance_id,
        space="default",
        written_at_us=START_US,
        idempotency_key=idempotency_key,
    )


def write(node, signed):
    reply = node.write("writer", WRITER, signed)
    assert not isinstance(reply, Refusal), reply
    return reply


def settle(a, b, c):
    while any([b.pull(a), b.pull(c), a.pull(b), c.pull(b)]):
        pass


def test_a_log_that_regrows_the_same_from_elsewhere_counts_as_restored(chain):
    a, b, c = chain
    settle(a, b, c)
    old_a, old_b = a.backup(), b.backup()
    write(a, signed_for(a, "firm"))
    settle(a, b, c)

    a.restore(old_a)
    a.pull(b)  # It is moved past its lost write, which b has yet to know is lost.
    b.restore(old_b)
    c.pull(b)
    b.pull(c)
    settle(a, b, c)
    assert len(a.records()) == 1


def test_a_write_that_was_in_part_and_regrows_whole_is_sent_whole(chain):
    a, b, c = chain
    old_b = b.backup()
    write(a, signed_for(a, "firm", "shop"))
    b.update_peer(a, entity_types=["firm"])
    b.pull(a)
    c.pull(b)
    assert len(c.records()) == 1

    b.restore(old_b)
    b.pull(a)
    c.pull(b)
    assert c.observation_ids() == a.observation_ids()


def test_writes_taken_before_a_newer_format_go_back_to_a_peer_that_loses_them(chain):
    a, b, _ = chain
    old_a = a.backup()
    write(a, signed_for(a, "firm"))
    batch = a.next_batch(b, b.resume(a))
    newer = Origin("default").accept(text_facts("firm", "two", {}), format_version=NEWER_FORMAT)
    batch.writes.append(newer)
    assert b.take(a, batch).taken == 1

    a.restore(old_a)
    b.pull(a)
    a.pull(b)
    assert len(a.records()) == 1


def test_a_sleeping_stream_starts_again_once_the_restore_is_noticed(chain, monkeypatch):
    a, b, _ = chain
    old_a = a.backup()
    write(a, signed_for(a, "firm"))
    b.pull(a)
    a.restore(old_a)
    monkeypatch.setattr(sender, "_LOOK_AGAIN_SECONDS", 0.01)

    async def follow():
        feeds, grant = Feeds(b.instance), b.grant(a)
        stream = sender.batches(b.instance, feeds, "default", grant, a.resume(b), once=False)
        async with aclosing(stream), asyncio.timeout(60):
            assert a.take(b, await anext(stream)).taken == 0
            b.pull(a)  # It adds nothing to b's log, so nothing wakes the stream.
            assert a.take(b, await anext(stream)).taken == 1

    asyncio.run(follow())


@pytest.mark.parametrize("position", [-1, 1, 3, 2**63 - 1])
def test_a_cursor_that_was_never_given_starts_from_zero(chain, position):
    a, b, _ = chain
    write(a, signed_for(a, "firm", "shop"))
    b.pull(a)
    resume = b.resume(a)
    resume.at.CopyFrom(LogPlace(position=position, chain=resume.at.chain))
    batch = a.next_batch(b, resume)
    assert (batch.rolled_back, len(batch.writes), batch.remaining) == (True, 1, 0)


@pytest.mark.parametrize("idempotency_key", ["", "once"])
def test_a_lost_write_that_has_come_back_is_a_replay_when_sent_again(chain, idempotency_key):
    a, b, c = chain
    old_a = a.backup()
    signed = signed_for(a, "firm", "shop", idempotency_key=idempotency_key)
    first = write(a, signed)
    settle(a, b, c)
    a.restore(old_a)
    write(a, signed_for(a, "van"))
    settle(a, b, c)

    if idempotency_key:  # Signed anew, with other salts.
        signed = signed_for(a, "firm", "shop", idempotency_key=idempotency_key)
    again = write(a, signed)
    assert again.replayed
    assert again.receipt == first.receipt
    assert [r.observation_id for r in again.results] == [r.observation_id for r in first.results]
    assert len(a.records()) == 3


def test_a_lost_write_that_is_sent_again_before_it_comes_back_is_kept_once(chain):
    a, b, c = chain
    old_a, signed = a.backup(), signed_for(a, "firm")
    write(a, signed)
    settle(a, b, c)
    a.restore(old_a)
    assert not write(a, signed).replayed
    settle(a, b, c)
    assert [len(node.records()) for node in chain] == [1, 1, 1]
    assert a.digest() == b.digest() == c.digest()
