"""Whatever is wrong with a request, it gets a 4xx with a reason, and nothing is stored."""

import json

import grpc
import pytest

from neotoma import NeotomaError
from neotoma._protocol import channels
from neotoma._protocol.limits import MAX_REQUEST_BYTES
from tests.harness.wire import Signer, open_channel
from tests.web.calling import refusal

WRITE = "/rpc/WriteService/Write"
MALFORMED = {
    "cut short": b'{"type": "a", "fields": {',
    "a form": b"type=a",
    "not an object": b"[1]",
    "not UTF-8": b'{"type": "\xff"}',
    "NaN": b'{"priority": NaN}',
    "a key twice": b'{"space": "a", "space": "b"}',
    "too deep": b"[" * 100_000,
    "a huge number": b'{"space": ' + b"9" * 5000 + b"}",
}


@pytest.fixture(autouse=True)
def _nothing_is_stored(owner):
    before = owner.info().position
    yield
    assert owner.info().position == before


@pytest.mark.parametrize("body", MALFORMED.values(), ids=MALFORMED)
def test_malformed_json(api, body):
    for path in ("/v1/entities", "/v1/submissions", WRITE):
        response = api.post(path, content=body)
        assert refusal(response) == (400, "INVALID_REQUEST")
        assert len(response.content) < 2000


def test_grpc_gives_malformed_protobuf_the_same_reason(backend):
    with open_channel(backend) as channel, pytest.raises(grpc.RpcError) as failure:
        write = channel.unary_unary("/neotoma.v1.WriteService/Write")
        write(b"\xff", metadata=Signer(backend).metadata)
    assert channels.error_from(failure.value, backend.address).reason == "INVALID_REQUEST"


def nested(depth):
    return [nested(depth - 1)] if depth else 1


REFUSED_WRITES = {
    "no identity": ({"memo": "rent"}, {}),
    "a large value": ({"text": "x" * (1024 * 1024 + 100)}, {"key": "a"}),
    "a large write": (dict.fromkeys("abcd", "x" * 1000000), {"key": "a"}),
    "a long name": ({"n" * 600: 1}, {"key": "a"}),
    "deep nesting": ({"list": nested(60)}, {"key": "a"}),
    "a large integer": ({"n": 2**70}, {"key": "a"}),
    "half a character": ({"text": "\ud800"}, {"key": "a"}),
    "NUL": ({"n": 1}, {"key": "a\0"}),
    "a large priority": ({"n": 1}, {"key": "a", "priority": 2**40}),
    "a large version": ({"n": 1}, {"key": "a", "expected_version": 2**70}),
    "a bad ID": ({"n": 1}, {"key": "a", "supersedes": ["x"]}),
}


@pytest.mark.parametrize(("fields", "options"), REFUSED_WRITES.values(), ids=REFUSED_WRITES)
def test_a_write_is_refused_as_it_is_over_grpc(api, owner, fields, options):
    with pytest.raises(NeotomaError) as over_grpc:
        owner.store("payment", fields, **options)
    body = json.dumps({"type": "payment", "fields": fields, **options})
    assert refusal(api.post("/v1/entities", content=body)) == (400, over_grpc.value.reason)


def test_an_oversized_body_with_or_without_its_length(api):
    body = b" " * (MAX_REQUEST_BYTES + 1)
    for content in (body, iter([body])):
        assert refusal(api.post(WRITE, content=content)) == (413, "LIMIT_EXCEEDED")


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        ("/v1/entities", {"type": "a", "feilds": {}}, "UNKNOWN_FORMAT"),
        ("/v1/entities", {"type": 5}, "INVALID_REQUEST"),
        ("/v1/entities", {"type": "\ud800", "key": "a"}, "INVALID_VALUE"),
        ("/v1/entities", {"type": "a", "\ud800": 1}, "INVALID_REQUEST"),
        ("/v1/entities", {"type": "a", "key": "a", "observed_at": "May"}, "INVALID_REQUEST"),
        ("/v1/submissions", {"type": "a"}, "INVALID_REQUEST"),
        (WRITE, {"plian": {}}, "UNKNOWN_FORMAT"),
        (WRITE, {"plain": 5}, "INVALID_REQUEST"),
        (WRITE, {"space": "\ud800"}, "INVALID_REQUEST"),
        ("/rpc/EntityService/ListEntities", {"page_size": 1.5}, "INVALID_REQUEST"),
    ],
)
def test_json_of_the_wrong_shape(api, path, body, reason):
    assert refusal(api.post(path, content=json.dumps(body))) == (400, reason)


@pytest.mark.parametrize(
    "path",
    [
        "/v1/entities?page_size=many",
        f"/v1/entities?page_size={2**70}",
        "/v1/entities?page_token=x",
        "/v1/entities?type=a&type=b",
        "/v1/entities?tpye=a",
        "/v1/entities?where=nonsense",
        f"/v1/entities?known_at={2**70}",
        "/v1/entities?valid_at=0001-01-01T00:00:00%2B02:00",
        "/v1/entities?space=%00",
        "/v1/entities/%ff%00",
        "/v1/search",
        "/v1/search?q=a&mode=psychic",
        f"/v1/search?q=a&limit={2**70}",
        "/v1/events?kind=gossip",
        "/v1/sources/x",
        "/v1/nothing",
        WRITE,
    ],
)
def test_a_bad_address(api, path):
    status, reason = refusal(api.get(path))
    assert 400 <= status < 500 and reason


@pytest.mark.parametrize("header", [b"Bearer x", b"Bearer \xe9", b"Bearer " + b"x" * 9000])
def test_a_bad_token(stranger, header):
    response = stranger.get("/v1/entities", headers={"Authorization": header})
    assert refusal(response) == (401, "TOKEN_INVALID")
