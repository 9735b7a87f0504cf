"""Who may call what. The table is written from the manual, not from the server's rules.

A new RPC needs one line in `RPCS`: its audience, and a request that succeeds for that audience.
"""

from collections import Counter
from hashlib import sha256
from types import SimpleNamespace

import pytest

from neotoma.keys import Key
from neotoma.v1 import write_service_pb2 as writes
from neotoma.v1.entity_service_pb2 import GetEntityRequest
from neotoma_server.access.gate import Rule
from neotoma_server.api import SERVICES
from neotoma_server.core.errors import StartupError
from neotoma_server.rpc.dispatcher import handlers_for
from neotoma_server.rpc.service import Service
from tests.access.parties import fresh, on_one_engine, outcome
from tests.harness.wire import text_facts
from tests.server.raw import METHODS

# owner    every grant, in every space       revoked  had every grant
# admin    admin:* here, and nothing else    signed   a guest with an unregistered key
# limited  read:task and write:task          named    a guest that gives a name
# idle     registered, with no grant         nobody   an anonymous guest
# peer     another instance                  foreign  every grant, and a peer, in another space
# paused   a peer that is paused
# Guests may read `task`, and submit `feedback` and follow it.
AUDIENCES = """
           owner   admin   limited idle    revoked signed  named   nobody  foreign peer    paused
public     ok      ok      ok      ok      revoked unknown ok      ok      unknown unknown unknown
guests     ok      ok      ok      ok      revoked ok      ok      ok      ok      ok      ok
onlookers  ok      denied  ok      denied  revoked ok      ok      ok      ok      ok      ok
registered ok      ok      ok      ok      revoked unknown missing missing unknown unknown unknown
members    ok      ok      ok      denied  revoked unknown missing missing unknown unknown unknown
granted    ok      denied  ok      denied  revoked unknown missing missing unknown unknown unknown
admins     ok      ok      denied  denied  revoked unknown missing missing unknown unknown unknown
owner      ok      denied  denied  denied  revoked unknown missing missing unknown unknown unknown
peers      unknown unknown unknown unknown unknown unknown missing missing unknown ok      paused
"""
# What differs in a space that has no policy.
AUDIENCES_BY_DEFAULT = """
           owner   admin   limited idle    revoked signed  named   nobody  foreign peer    paused
guests     closed  closed  closed  closed  revoked closed  closed  closed  closed  closed  closed
onlookers  ok      denied  ok      denied  revoked unknown missing missing unknown unknown unknown
"""
OUTCOMES = {
    "ok": "ok",
    "denied": "NOT_GRANTED",
    "revoked": "KEY_REVOKED",
    "unknown": "KEY_UNKNOWN",
    "missing": "TOKEN_MISSING",
    "closed": "CLOSED_TO_GUESTS",
    "paused": "PEER_PAUSED",
}
# These would need a second server. For their audience they get as far as finding no address.
DIALLING = {"SyncPeer", "ComparePeer"}

# Each request is made from the scene, `s`, in which `s.me` is the caller.
RPCS = {
    "GetInfo": ("public", lambda s: {}),
    "Greet": ("public", lambda s: {"nonce": bytes(32)}),
    "ListGuestTypes": ("guests", lambda s: {}),
    "Submit": ("guests", lambda s: s.me.submission("feedback", text="Hello")),
    "GetSubmission": ("guests", lambda s: {"read_back_token": s.token}),
    "WatchSubmission": ("guests", lambda s: {"read_back_token": s.token}),
    "Reply": ("guests", lambda s: {"read_back_token": s.token, "body": "Hello"}),
    "GetEntity": ("onlookers", lambda s: {"entity_id": s.task}),
    "BatchGetEntities": ("onlookers", lambda s: {"entity_ids": [s.task]}),
    "ListEntities": ("onlookers", lambda s: {}),
    "CountEntities": ("onlookers", lambda s: {}),
    "ExplainQuery": ("onlookers", lambda s: {}),
    "CompleteId": ("onlookers", lambda s: {"prefix": s.task[:-8], "kind": "ID_KIND_ENTITY"}),
    "Watch": ("onlookers", lambda s: {}),
    "WhoAmI": ("registered", lambda s: {}),
    "ListSpaces": ("registered", lambda s: {}),
    "RotateKey": ("registered", lambda s: {"new_public_key": (s.me.key or s.key).public_key}),
    "ListSchemas": ("members", lambda s: {}),
    "GetSchema": ("members", lambda s: {"entity_type": "task"}),
    "ListSubscriptions": ("members", lambda s: {}),
    "DeleteSubscription": ("members", lambda s: {"name": s.subscription}),
    "Write": ("granted", lambda s: {"plain": {"observations": [text_facts("task", "b", {})]}}),
    "BatchWrite": ("members", lambda s: {"writes": [{}]}),
    "CheckObservations": ("granted", lambda s: {"observations": [text_facts("task", "b", {})]}),
    "UploadSource": ("granted", lambda s: upload(b"notes")),
    "GetSource": ("granted", lambda s: {"source_id": s.source}),
    "DownloadSource": ("granted", lambda s: {"source_id": s.source}),
    "ListSources": ("granted", lambda s: {}),
    "ListEntityTypes": ("granted", lambda s: {}),
    "LookUpEntities": ("granted", lambda s: {"identifier": "a"}),
    "Search": ("granted", lambda s: {"text": "a"}),
    "Recall": ("granted", lambda s: {}),
    "ListDuplicates": ("granted", lambda s: {}),
    "ListConflicts": ("granted", lambda s: {}),
    "GetObservation": ("granted", lambda s: {"observation_id": s.observation}),
    "ListObservations": ("granted", lambda s: {}),
    "DiffEntity": ("granted", lambda s: {"entity_id": s.task}),
    "ExplainField": ("granted", lambda s: {"entity_id": s.task, "field": "title"}),
    "ListDependents": ("granted", lambda s: {"observation_id": s.observation}),
    "ListStaleValues": ("granted", lambda s: {}),
    "GetActivity": ("granted", lambda s: {}),
    "ListLinks": ("granted", lambda s: {"entity_id": s.task}),
    "ScanLinks": ("granted", lambda s: {}),
    "Traverse": ("granted", lambda s: {"entity_id": s.task}),
    "ListTimeline": ("granted", lambda s: {}),
    "CreateSubscription": ("granted", lambda s: {"name": fresh()}),
    "GetDigest": ("granted", lambda s: {}),
    "RegisterKey": ("admins", lambda s: {"name": fresh(), "public_key": s.key.public_key}),
    "ListKeys": ("admins", lambda s: {}),
    "SetKeyStatus": ("admins", lambda s: {"name": s.spare, "status": "KEY_STATUS_SUSPENDED"}),
    "UpdateGrants": ("admins", lambda s: {"name": s.spare, "max_token_lifetime_seconds": 60}),
    "SetPolicy": ("admins", lambda s: {"policy": {"entity_type": fresh()}}),
    "ListPolicies": ("admins", lambda s: {}),
    "SetGuestLimits": ("admins", lambda s: {"limits": {"max_streams": 50}}),
    "RevokeReadBack": ("admins", lambda s: {"submission_id": s.spare_submission}),
    "ListAuditEntries": ("admins", lambda s: {}),
    "AddPeer": ("admins", lambda s: {"peer": {"name": fresh(), "public_key": s.key.public_key}}),
    "UpdatePeer": (
        "admins",
        lambda s: {"peer": {"name": s.spare_peer}, "update_mask": {"paths": ["paused"]}},
    ),
    "RemovePeer": ("admins", lambda s: {"name": s.spare_peer}),
    "Import": ("admins", lambda s: {}),
    "GetCheckpoint": ("members", lambda s: {}),
    "ProveObservation": ("granted", lambda s: {"observation_id": s.observation}),
    "GetEvidence": ("granted", lambda s: {"entity_id": s.task}),
    "Verify": ("owner", lambda s: {}),
    "Export": ("owner", lambda s: {}),
    "ListPeers": ("admins", lambda s: {}),
    # This peer is sent nothing, so its preview needs no grant to read.
    "PreviewPeer": (
        "admins",
        lambda s: {"name": s.cast["owner"].peer(direction="PEER_DIRECTION_RECEIVE").name},
    ),
    "SyncPeer": ("admins", lambda s: {"name": s.cast["peer"].name}),
    "ComparePeer": ("admins", lambda s: {"name": s.cast["peer"].name}),
    "PreviewErasure": ("owner", lambda s: {"entity_ids": [s.task]}),
    "GetErasureStatus": ("admins", lambda s: {}),
    "PlanRevert": ("owner", lambda s: {"observation_ids": [s.observation]}),
    "ListReverts": ("granted", lambda s: {}),
    "ListMessages": ("owner", lambda s: {}),
    "CreateSpace": ("owner", lambda s: {"name": fresh()}),
    "Report": ("peers", lambda s: {}),
    "Replicate": ("peers", lambda s: {}),
    "Send": ("peers", lambda s: {}),
    "MatchSources": ("peers", lambda s: {}),
    "FetchSource": ("peers", lambda s: {"source_id": s.source}),
    "SendSource": ("peers", lambda s: {}),
    "ListEntityDigests": ("peers", lambda s: {}),
}
EVERY_GRANT = [
    f"{action}:*"
    for action in [
        "read",
        "write",
        "correct",
        "link",
        "merge",
        "delete",
        "erase",
        "schema",
        "admin",
    ]
]


def upload(content):
    return {"source_id": sha256(content).hexdigest(), "content": content}


def rows_of(table):
    callers, *rows = (line.split() for line in table.strip().splitlines())
    return {
        audience: {caller: OUTCOMES[cell] for caller, cell in zip(callers, cells, strict=True)}
        for audience, *cells in rows
    }


class Scene(SimpleNamespace):
    @property
    def key(self):
        return Key.generate()

    @property
    def subscription(self):
        return self.cast["limited"].call("CreateSubscription", name=fresh()).subscription.name

    @property
    def spare_peer(self):
        return self.cast["owner"].peer().name


@pytest.fixture(scope="module", params=["open", "closed"])
def scene(operator, request):
    return set_scene(operator, is_open=request.param == "open")


def set_scene(operator, is_open):
    owner, elsewhere = operator.new_space(), operator.new_space()
    foreign = elsewhere.agent(*EVERY_GRANT)
    elsewhere.peer(foreign.key)
    cast = {
        "owner": owner,
        "admin": owner.agent("admin:*"),
        "limited": owner.agent("read:task", "write:task"),
        "idle": owner.agent(),
        "revoked": owner.agent(*EVERY_GRANT),
        "signed": owner.guest(signs=True),
        "named": owner.guest("Ada"),
        "nobody": owner.guest(),
        "foreign": foreign.but(space=owner.space),
        "peer": owner.peer(),
        "paused": owner.peer(paused=True),
    }
    owner.set_status(cast["revoked"], "REVOKED")
    source = owner.call("UploadSource", **upload(b"minutes")).source_id
    facts = text_facts("task", "a", {"title": "Paint"})
    facts.source.source_id = source
    stored = owner.write(facts)
    owner.open("feedback", "READ_OWN")
    followed, spare = (cast["nobody"].submit("feedback", text="Hello") for _ in range(2))
    audiences = rows_of(AUDIENCES)
    if is_open:
        owner.open("task", "READ_ONLY")
    else:
        owner.open("feedback", "UNSPECIFIED")
        audiences |= rows_of(AUDIENCES_BY_DEFAULT)
    return Scene(
        cast=cast,
        audiences=audiences,
        source=source,
        task=stored.entity_id,
        observation=stored.observation_id,
        token=followed.read_back_token,
        spare=owner.agent().name,
        spare_submission=spare.submission_id,
    )


@on_one_engine
@pytest.mark.parametrize("rpc", METHODS)
def test_who_may_call(scene, rpc):
    assert rpc in RPCS, f"Add a line for {rpc} to RPCS."
    audience, request_for = RPCS[rpc]
    expected, owner = scene.audiences[audience], scene.cast["owner"]
    requests = {}
    for name, party in scene.cast.items():
        scene.me = party
        requests[name] = request_for(scene)

    def outcomes(names):
        return {name: outcome(scene.cast[name].call, rpc, **requests[name]) for name in names}

    before = owner.trace()
    refusals = outcomes(name for name in expected if expected[name] != "ok")
    after = owner.trace()
    admitted = outcomes(name for name in expected if name not in refusals)
    assert refusals == {name: expected[name] for name in refusals}
    assert admitted == dict.fromkeys(admitted, "LINK_FAILED" if rpc in DIALLING else "ok")
    assert after == before


def test_every_rpc_has_one_rule_and_one_row():
    served = Counter(name for service in SERVICES for name in service.endpoints())
    # Rows and metrics go by bare name, so no two RPCs may share one.
    assert served == Counter(METHODS.keys())
    assert RPCS.keys() == METHODS.keys()


def test_an_rpc_without_a_handler_and_its_rule_cannot_be_served():
    service = Service(writes.DESCRIPTOR)
    service.read(writes.CheckObservationsRequest, Rule.MEMBER)(print)
    with pytest.raises(StartupError, match=r"WriteService\.Write has no handler"):
        handlers_for(service, parts=None)


@pytest.mark.parametrize(
    ("way", "request_type", "complaint"),
    [
        (Service.unary, GetEntityRequest, "No method of .*WriteService takes .*GetEntityRequest"),
        (Service.unary, writes.CheckObservationsRequest, "CheckObservations has two handlers"),
        (Service.stream, writes.WriteRequest, "Write does not stream"),
        (Service.upload, writes.WriteRequest, "Write does not stream"),
    ],
)
def test_a_handler_that_fits_no_method_is_refused(way, request_type, complaint):
    service = Service(writes.DESCRIPTOR)
    service.read(writes.CheckObservationsRequest, Rule.MEMBER)(print)
    with pytest.raises(StartupError, match=complaint):
        way(service, request_type, Rule.MEMBER)(print)
