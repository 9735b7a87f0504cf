"""Writes from callers and from peers: signed after a change, so that it gets past the signature,
or changed after the signing."""

from neotoma.signing import WRITE_TAG, unsigned_write
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import WriteHeader
from tests.fuzz.forging import odd_write
from tests.harness.limits import needs_prlimit
from tests.peers.mock_peer import Origin

pytestmark = needs_prlimit

CASES = 100


def signed_request(target, bodies, change_header=WriteHeader.SerializeToString):
    owner = target.owner
    header = WriteHeader.FromString(owner.sign().header)
    signed = unsigned_write(
        bodies,
        writer_key=header.writer_key,
        instance_id=header.instance_id,
        space=header.space,
        written_at_us=header.written_at.ToMicroseconds(),
    )
    signed.header = change_header(WriteHeader.FromString(signed.header))
    signed.signature = owner.key.sign(WRITE_TAG + signed.header)
    return target.request("Write", signed=signed)


def test_signed_writes(target, random, mutate):
    samples, position, stored_count = target.observations(), target.owner.position(), 0
    for _ in range(CASES):
        chosen = random.sample(samples, random.choice([1, 1, 2]))
        bodies = [each.SerializeToString() for each in chosen]
        part = random.choice(["body"] * 6 + ["header", "request"])
        if part == "body":
            bodies[-1] = mutate.encoded(chosen[-1])
        signed = signed_request(target, bodies, *[mutate.encoded] * (part == "header"))
        sent = mutate.encoded(signed) if part == "request" else signed.SerializeToString()

        reply = target.answer("Write", sent)

        if reply and not (request := type(signed).FromString(sent)).dry_run:
            position, stored_count = max(position, reply.position), stored_count + 1
            if not (request.HasField("plain") or reply.replayed):
                assert request.signed == signed.signed
                check_stored_as_sent(target, reply, bodies)
    assert target.owner.position() == position  # No refusal left a trace.
    assert 0 < stored_count < CASES
    target.check_all_is_readable_and_sound()


def check_stored_as_sent(target, reply, bodies):
    for result, body in zip(reply.results, bodies, strict=True):
        request = target.request("GetObservation", observation_id=result.observation_id)
        stored = target.answer("GetObservation", request).entry.observation
        assert stored == Observation.FromString(body)


def test_writes_from_a_peer(target, random, mutate):
    origin, samples = Origin(target.space), target.observations()
    peer, taken_count = target.owner.peer(origin.key), 0
    resume = peer.call("Report").standing.resume
    for position in range(1, CASES + 1):
        write = odd_write(origin, random.choice(samples), random, mutate)
        batch = {"answers": resume, "writes": [write], "end": {"position": position}}
        request = target.request("Send", batch=batch)
        sent = mutate.of_message(request) if random.random() < 0.2 else request

        if reply := target.answer("Send", sent, peer.metadata):
            resume, taken_count = reply.resume, taken_count + reply.taken
            assert not reply.taken or write in sent.batch.writes
        else:  # A bad write must not hold up the link, unless it is in a newer format.
            assert sent != request or WriteHeader.FromString(write.write.header).format_version > 1
    assert 0 < taken_count < CASES
    assert target.client.peer(peer.name).held_back_count
    target.check_all_is_readable_and_sound()
