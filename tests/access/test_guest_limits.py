"""What guests may take of a server, however many keys they make."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.access_pb2 import GuestLimits, Policy
from neotoma_server.access.gate import Gate, Rule
from neotoma_server.access.settings import Directory, Settings
from neotoma_server.access.tokens import Tokens
from neotoma_server.core.errors import Refusal
from tests.access.parties import on_one_engine, outcome
from tests.server.raw import refused

FLOODER, BYSTANDER = "ipv4:192.0.2.1:4000", "ipv4:192.0.2.2:4000"


@on_one_engine
@pytest.mark.parametrize(
    "limit", ["calls_per_minute", "calls_per_minute_per_address", "writes_per_minute"]
)
def test_a_new_key_for_each_call_gains_nothing(operator, owner, limit):
    elsewhere = operator.new_space()
    for space in (owner, elsewhere):
        space.open("feedback", "OPEN")
        space.limit_guests(**{limit: 2})
    guests = [owner.guest(f"Guest {n}", signs=True) for n in range(8)] + [owner.guest()]
    outcomes = [outcome(guest.submit, "feedback", text="Hello") for guest in guests]
    assert outcomes == ["ok"] * 2 + ["RATE_LIMITED"] * 7
    assert owner.call("CountEntities").count == 2
    owner.store("feedback")
    elsewhere.guest().submit("feedback", text="Hello")


@on_one_engine
def test_reads_and_wrong_read_back_tokens_count_as_calls(owner):
    owner.open("feedback", "OPEN")
    owner.limit_guests(calls_per_minute=3)
    owner.guest(signs=True).call("ListEntities")
    owner.guest().call("CountEntities")
    with refused("READ_BACK_TOKEN_INVALID"):
        owner.guest().call("GetSubmission", read_back_token="guess")
    with refused("RATE_LIMITED", "calls"):
        owner.guest(signs=True).call("ListEntities")


@on_one_engine
def test_replies_count_as_writes_and_junk_does_not(owner):
    owner.open("feedback", "READ_OWN", guest_writable_fields=["text"])
    owner.limit_guests(writes_per_minute=2, max_write_bytes=500)
    guest = owner.guest()
    submitted = guest.submit("feedback", text="Hello")
    before = owner.trace()
    assert outcome(guest.submit, "feedback", text="x" * 500) == "LIMIT_EXCEEDED"
    assert outcome(guest.reply, submitted, body="x" * 500) == "LIMIT_EXCEEDED"
    assert outcome(guest.submit, "feedback", status="done") == "CLOSED_TO_GUESTS"
    assert outcome(guest.reply, submitted, body="") == "CLOSED_TO_GUESTS"
    assert owner.trace() == before
    guest.reply(submitted, body="One")
    with refused("RATE_LIMITED", "writes"):
        guest.reply(submitted, body="Two")


@on_one_engine
def test_guests_share_their_streams(owner):
    owner.open("feedback", "OPEN")
    owner.limit_guests(max_streams=2)
    submitted = owner.guest().submit("feedback", text="Hello")
    streams = [owner.guest(signs=True).stream("Watch"), owner.guest().follow(submitted)]
    for stream in streams:
        next(stream)
    with refused("TOO_MANY_STREAMS"):
        owner.guest(signs=True).call("Watch")
    owner.call("Watch")


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        seconds = 0

        def monotonic(self):
            return self.seconds

    monkeypatch.setattr("neotoma_server.access.gate.time", frozen := Clock())
    return frozen


def gate_with(**limits):
    """Without a server, since every real connection here would come from one address."""
    directory = Directory(database=None)
    directory.settings = Settings(
        policies={"default": {"feedback": Policy(guest_mode="GUEST_MODE_OPEN")}},
        chosen_guest_limits={("default", "default"): GuestLimits(**limits)},
    )
    return Gate(Tokens("instance"), directory, max_streams=1000)


def granted(gate, what, *peers):
    """How many of 400 attempts succeed, for each peer in turn."""

    async def attempt(peer, streams):
        try:
            guest = await gate.admit(Rule.GUEST, None, "default", lambda: peer)
            if what == "writes":
                gate.count_guest_write(guest)
            elif what == "streams":
                await streams.enter_async_context(gate.streaming(Rule.GUEST, None, guest))
        except Refusal as refusal:
            return refusal.reason
        return "ok"

    async def story():
        async with AsyncExitStack() as streams:
            return [[await attempt(peer, streams) for _ in range(400)] for peer in peers]

    results = asyncio.run(story())
    assert {result for each in results for result in each} <= {
        "ok",
        reasons.ERROR_REASON_RATE_LIMITED,
        reasons.ERROR_REASON_TOO_MANY_STREAMS,
    }
    return [each.count("ok") for each in results]


@pytest.mark.parametrize(("what", "share"), [("calls", 300), ("writes", 30), ("streams", 25)])
def test_one_address_cannot_take_what_all_guests_share(clock, what, share):
    peers = [f"ipv4:192.0.2.{host}:4000" for host in range(5)]
    assert granted(gate_with(), what, *peers) == [share] * 4 + [0]


def test_behind_a_proxy_one_address_can_be_given_everything(clock):
    assert granted(gate_with(calls_per_minute_per_address=1200), "writes", FLOODER) == [120]


def test_another_port_or_ipv6_host_is_the_same_address(clock):
    same = [FLOODER, "ipv4:192.0.2.1:4001", "ipv6:%5B::ffff:192.0.2.1%5D:4000"]
    assert granted(gate_with(), "calls", *same, BYSTANDER) == [300, 0, 0, 300]
    hosts = [f"ipv6:%5B2001:db8:{host}%5D:4000" for host in (":1", ":2", "0:1::1")]
    assert granted(gate_with(), "calls", *hosts) == [300, 0, 300]


def test_an_allowance_comes_back_evenly_and_is_not_saved_up(clock):
    gate, counts = gate_with(), []
    for clock.seconds in (0, 10, 3600):
        counts += granted(gate, "calls", FLOODER)
    assert counts == [300, 50, 300]


def test_closed_streams_are_given_back(clock):
    gate = gate_with(calls_per_minute=12_000, calls_per_minute_per_address=3000)
    assert granted(gate, "streams", FLOODER) == granted(gate, "streams", FLOODER) == [25]
