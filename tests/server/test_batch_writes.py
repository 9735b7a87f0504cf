"""BatchWrite: each write fares as it would have by Write."""

import grpc
import pytest

from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.schema_pb2 import FieldDefinition, SchemaPatch
from neotoma_server.core import limits
from tests.harness.wire import text_facts
from tests.server.raw import Refused, refused


def outcomes_of(raw, requests):
    return raw.call("BatchWrite", writes=[request.signed for request in requests]).outcomes


def requiring(entity_type, name):
    patch = SchemaPatch(fields={name: FieldDefinition(required=True)})
    return Observation(entity_type=entity_type, schema=patch)


def test_a_refusal_is_that_of_write_and_spares_the_rest(raw, entity_type):
    def request(key, **fields):
        return raw.request([text_facts(entity_type, key, fields)])

    raw.call("Write", raw.request([requiring(entity_type, "title")]))
    forged = request("forged", title="x")
    forged.signed.signature = bytes(64)
    many_faults = raw.request([text_facts(entity_type, "nul", {"title": "\0"})] * 200)
    # Refused at admission, before reducing, and after it.
    bad = [forged, raw.request([]), many_faults, request("untitled", note="x")]
    first, last = request("first", title="x"), request("last", title="x")

    stored, *failed, repeat, other = outcomes_of(raw, [first, *bad, first, last])

    for sent, failure in zip(bad, (outcome.failure for outcome in failed), strict=True):
        with pytest.raises(Refused) as alone:
            raw.call("Write", sent)
        (code,) = (code.name for code in grpc.StatusCode if code.value[0] == failure.code)
        paths = [fault.field for fault in failure.faults]
        assert alone.value == Refused(
            code, failure.reason, failure.message, paths, failure.fault_count
        )
    assert [each.response.replayed for each in (stored, repeat, other)] == [False, True, False]
    assert repeat.response == raw.call("Write", first)
    assert other.response.position == stored.response.position + 1


@pytest.mark.one_engine
def test_a_write_that_may_be_slow_is_left_to_write(raw, entity_type):
    patch = raw.request([requiring(entity_type, "title")])
    left, stored = outcomes_of(raw, [patch, raw.request([text_facts(entity_type, "a", {})])])
    assert left.send_alone
    assert stored.response.results[0].created
    assert not raw.call("Write", patch).replayed


@pytest.mark.one_engine
def test_a_reply_that_does_not_fit_is_replayed_by_write(raw, entity_type):
    # Each claim is outranked, which takes far more to say than the claim did.
    facts = text_facts(entity_type, "a", dict.fromkeys(map(str, range(1000)), ""))
    requests = [raw.request([facts] * 20) for _ in range(4)]
    raw.call("Write", raw.request([facts]))
    *fitting, left = outcomes_of(raw, requests)
    assert [len(outcome.response.results) for outcome in fitting] == [20] * 3
    assert left.send_alone
    assert raw.call("Write", requests[-1]).replayed


@pytest.mark.one_engine
def test_a_batch_is_bounded(raw, entity_type):
    small = raw.request([text_facts(entity_type, "a", {})])
    large = raw.request([text_facts(entity_type, "a", {"text": "x" * 600_000})])
    for requests, reason in (
        ([], "INVALID_REQUEST"),
        ([small] * (limits.MAX_BATCHED_WRITES + 1), "LIMIT_EXCEEDED"),
        ([small, large, large], "LIMIT_EXCEEDED"),
    ):
        with refused(reason):
            outcomes_of(raw, requests)
    assert not raw.call("Write", small).replayed
