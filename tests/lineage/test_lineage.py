"""Bases, `why`, `impact` and `stale`, through the Python client."""

import re
import time

import grpc
import pytest
from sqlalchemy import create_engine, delete, event, update

from neotoma import Key, facts
from neotoma._protocol.signing import sign_write
from neotoma.keys import key_path
from neotoma.v1.guest_service_pb2 import SubmitRequest
from neotoma.v1.guest_service_pb2_grpc import GuestServiceStub
from neotoma.v1.observation_pb2 import Observation
from neotoma_server.core.limits import MAX_BASES
from neotoma_server.core.lineage import MAX_BASES_PER_PAGE, MAX_DEPENDENTS
from neotoma_server.store import lineage, tables
from tests.erasure.traces import erase
from tests.harness.server import Server
from tests.harness.wire import Signer, open_channel
from tests.operations.commands import place_of, run
from tests.peers.sites import converge, failure_of
from tests.proofs.vandal import vandal_of

NOWHERE = "ab" * 20


def conclude(client, *bases, key="c", type="note"):
    ids = [getattr(basis, "observation_id", basis) for basis in bases]
    return client.store(type, {"text": key}, key=key, based_on=ids)


def verdicts(client, written, field="text", **moment):
    claims = client.why(written.entity_id, field, **moment).claims
    [claim] = [c for c in claims if c.provenance.observation_id == written.observation_id]
    return [(basis.status, basis.cause, *basis.changed_fields) for basis in claim.bases]


def stale_ids(client, **scope):
    return [value.provenance.observation_id for value in client.stale(**scope)]


def impact_of(client, basis, **options):
    found = client.impact(basis.observation_id, **options)
    return [(each.depth, each.entry.observation_id, each.is_live) for each in found]


def test_a_basis_holds_while_its_value_wins_whoever_says_it(owner, agent):
    price = owner.store("part", {"price": 10, "name": "bolt"}, key="p")
    quote = conclude(owner, price, price)
    agent("write:*").store("part", {"price": 10.0, "stock": 3}, key="p")
    assert (verdicts(owner, quote), stale_ids(owner)) == ([("holds", None)], [])

    raised = owner.update(price.entity_id, {"price": 12})
    assert verdicts(owner, quote) == [("outdated", "changed", "price")]
    assert verdicts(owner, quote, known_at=raised.position - 1) == [("holds", None)]
    [value] = owner.stale()
    assert (value.entity_id, value.field, value.value) == (quote.entity_id, "text", "c")
    assert [(b.observation_id, b.entity_id) for b in value.bases] == [
        (price.observation_id, price.entity_id)
    ]

    again = conclude(owner, raised)
    assert (verdicts(owner, again), stale_ids(owner)) == ([("holds", None)], [])
    assert impact_of(owner, price) == [(1, quote.observation_id, False)]


def test_a_dependent_is_not_outdated_by_its_own_change(owner):
    first = owner.store("tally", {"count": 1, "unit": "kg"}, key="t")
    second = owner.update(first.entity_id, {"count": 2}, based_on=[first.observation_id])
    assert (verdicts(owner, second, "count"), stale_ids(owner)) == ([("holds", None)], [])
    owner.update(first.entity_id, {"unit": "g"})
    assert verdicts(owner, second, "count") == [("outdated", "changed", "unit")]


@pytest.mark.parametrize("size", [2, 300], ids=["in one row", "spilled"])
def test_sets_go_by_element_and_maps_by_key(owner, size):
    owner.define_schema("box", {"tags": {"strategy": "union"}, "sizes": {"strategy": "map"}})
    others = {"tags": list(range(size)), "sizes": {f"k{n}": n for n in range(size)}}
    box = owner.store("box", others, key="b").entity_id
    basis = owner.store("box", {"tags": ["a"], "sizes": {"w": 1}}, key="b")
    note = conclude(owner, basis)
    own = {"tags": ["x", "y"], "sizes": {"h": 5, "d": 6}}
    dependent = owner.store("box", own, key="b", based_on=[basis.observation_id])
    owner.store(
        "box", {"tags": ["y"], "sizes": {"d": 7, "k0": None}}, key="b", remove={"tags": [0]}
    )
    assert (verdicts(owner, note), stale_ids(owner)) == ([("holds", None)], [])

    owner.store("box", {"sizes": {"w": 2}}, key="b", remove={"tags": ["a"]})
    assert verdicts(owner, note) == [("outdated", "changed", "sizes", "tags")]
    found = list(owner.stale(entity_ids=[box], page_size=1))
    assert [(v.field, v.value) for v in found] == [("sizes", {"h": 5}), ("tags", ["x"])]
    assert {v.provenance.observation_id for v in found} == {dependent.observation_id}


def test_links_and_other_statements_as_bases(owner):
    a, b, c = (owner.store("box", {}, key=key).entity_id for key in "abc")
    link = owner.link(a, "holds", b, {"count": 1})
    merge = owner.merge(c, b)
    note = conclude(owner, link, merge)
    relinked = owner.link(a, "holds", c, {"count": 2}, based_on=[link.observation_id])
    assert verdicts(owner, note) == [("outdated", "changed", "count"), ("holds", None)]
    assert stale_ids(owner) == [note.observation_id]

    unlink = owner.unlink(a, "holds", b)
    assert verdicts(owner, note)[0] == ("outdated", "unlinked")
    assert verdicts(owner, note, known_at=relinked.position)[0] == ("outdated", "changed", "count")
    assert verdicts(owner, note, known_at=note.position)[0] == ("holds", None)
    absence = conclude(owner, unlink, key="absence")
    assert verdicts(owner, absence) == [("holds", None)]
    owner.link(a, "holds", b, {"count": 1})
    owner.unmerge(c)
    assert verdicts(owner, note) == [("holds", None), ("outdated", "undone")]
    assert verdicts(owner, absence) == [("outdated", "undone")]
    owner.delete(b)
    assert verdicts(owner, note)[0] == ("outdated", "deleted")
    [stale_link] = owner.stale(types=["box"])
    assert (stale_link.entity_id, stale_link.link_kind, stale_link.to_entity_id) == (a, "holds", c)


def test_deletes_and_retractions_as_bases(owner):
    box = owner.store("box", {"n": 1}, key="a")
    note = conclude(owner, owner.retract(box.observation_id), owner.delete(box.entity_id))
    assert verdicts(owner, note) == [("holds", None)] * 2
    other = conclude(
        owner, owner.reinstate(box.observation_id), owner.restore(box.entity_id), key="d"
    )
    assert verdicts(owner, note) == [("outdated", "undone")] * 2
    assert verdicts(owner, other) == [("holds", None)] * 2


def test_a_guest_learns_nothing_by_citing(here, owner):
    owner.set_policy("note", guests="open")
    basis = owner.store("note", {"n": 1}, key="a")
    key, refusals = Key.generate(), set()
    key.save(key_path(here.server.data_dir, owner.session.space))
    bearer = Signer(here.server, owner.session.space).metadata
    with open_channel(here.server) as channel:
        for basis_id in (basis.observation_id, NOWHERE):
            observation = Observation(entity_type="note", facts={}, based_on=[basis_id])
            signed = sign_write(
                key,
                [observation],
                instance_id=here.instance_id,
                space=owner.session.space,
                written_at_us=time.time_ns() // 1000,
            )
            with pytest.raises(grpc.RpcError) as refused:
                GuestServiceStub(channel).Submit(
                    SubmitRequest(space=owner.session.space, signed=signed),
                    metadata=bearer,
                )
            refusals.add(refused.value.details())
    assert [message.startswith("A guest sends one") for message in refusals] == [True]


def test_what_may_not_be_read_is_just_as_what_is_not_here(owner, agent):
    secret = owner.store("secret", {"n": 1}, key="s")
    public = owner.store("note", {"n": 1}, key="public")
    link = owner.link(public.entity_id, "hides", secret.entity_id, based_on=[public.observation_id])
    hidden = conclude(owner, public, type="secret")
    note = conclude(owner, hidden)
    limited = agent("read:note", "write:note")

    position = owner.info().position
    for call in (conclude, lambda client, basis_id: list(client.impact(basis_id))):
        refusals = {
            (error.reason, error.message.replace(basis_id, "ID"))
            for basis_id in (NOWHERE, secret.observation_id, link.observation_id)
            for error in [failure_of(call, limited, basis_id)]
        }
        assert [reason for reason, _ in refusals] == ["OBSERVATION_NOT_FOUND"]
    assert failure_of(conclude, agent("write:note"), public).reason == "OBSERVATION_NOT_FOUND"
    too_many = [f"{n:040x}" for n in range(MAX_BASES + 1)]
    assert failure_of(conclude, owner, *too_many).reason == "LIMIT_EXCEEDED"
    assert owner.info().position == position

    owner.retract(hidden.observation_id)
    owner.retract(public.observation_id)
    assert (len(impact_of(owner, public)), len(stale_ids(owner))) == (3, 2)
    assert impact_of(limited, public) == impact_of(limited, public, direct=True) == []
    assert (verdicts(limited, note), stale_ids(limited)) == ([("unknown", None)], [])
    assert stale_ids(limited, types=["secret"]) == []
    assert failure_of(limited.stale, entity_ids=[secret.entity_id]).reason == "ENTITY_NOT_FOUND"


def test_erasure_withdraws_a_basis_and_forgets_a_dependent(owner):
    source = owner.store("person", {"n": 1}, key="ada")
    middle = conclude(owner, source, key="middle")
    last = conclude(owner, middle, key="last")
    owner.link(last.entity_id, "cites", middle.entity_id, based_on=[source.observation_id])
    erase(owner, middle.entity_id)
    assert impact_of(owner, source) == []
    assert impact_of(owner, middle) == [(1, last.observation_id, True)]
    assert verdicts(owner, last) == [("withdrawn", "erased")]
    assert failure_of(conclude, owner, middle).reason == "OBSERVATION_NOT_FOUND"

    moved = owner.split([last.observation_id], key="elsewhere")
    assert [value.entity_id for value in owner.stale()] == [moved.entity_id]
    # A restatement passes on its original's bases, and no others.
    forged = facts("note", {"n": 1}, key="forged", based_on=[NOWHERE])
    forged.observation.facts.restates = last.observation_id
    assert failure_of(owner.write, [forged]).reason == "OBSERVATION_NOT_FOUND"
    assert owner.verify().sound


def test_a_peer_takes_a_dependent_before_its_basis(server, here, sites):
    basis = here.client.store("part", {"price": 10}, key="p")
    note = conclude(here.client, basis)
    here.client.update(basis.entity_id, {"price": 12})
    there = sites.open("there", server)
    there.link(here, types=["note"])
    there.wait_for("c", type="note")
    assert (verdicts(there.client, note), stale_ids(there.client)) == ([("unknown", None)], [])

    there.client.change_peer("here", types=["note", "part"])
    converge(here, there)
    assert stale_ids(there.client) == [note.observation_id]
    assert impact_of(there.client, basis) == [(1, note.observation_id, True)]
    assert verdicts(there.client, note) == [("outdated", "changed", "price")]
    assert there.client.verify().sound


def test_verify_finds_a_damaged_index_and_rebuild_mends_it(server):
    client = server.client()
    basis = client.store("part", {"price": 10}, key="p")
    note = conclude(client, basis)
    for damage in (update(tables.bases).values(basis_id=bytes(20)), delete(tables.bases)):
        with vandal_of(server) as vandal:
            vandal.run(damage)
        assert [found.entity_id for found in client.verify().damage] == [note.entity_id]
    run("rebuild", *place_of(server))
    assert client.verify().sound
    assert impact_of(client, basis) == [(1, note.observation_id, True)]


def test_a_copy_to_postgres_keeps_the_index(postgres, tmp_path):
    with Server(tmp_path) as original:
        basis = original.client().store("part", {"price": 10}, key="p")
        note = conclude(original.client(), basis)
    url = postgres.create_database()
    run("copy", "--to", url, "--data-dir", original.data_dir)
    with Server(tmp_path, url) as moved:
        assert impact_of(moved.client(), basis) == [(1, note.observation_id, True)]


@pytest.mark.one_engine
@pytest.mark.slow
def test_much_lineage_is_paged_and_bounded(owner):
    root = owner.store("part", {"price": 10}, key="p")
    for start in range(0, MAX_DEPENDENTS, 1000):
        keys = map(str, range(start, start + 1000))
        owner.write([facts("a", key=key, based_on=[root.observation_id]) for key in keys])
    assert len(owner.impact(root.observation_id).first_page) == 100
    note = conclude(owner, root)
    assert failure_of(owner.impact, root.observation_id).reason == "LIMIT_EXCEEDED"
    assert len(owner.impact(root.observation_id, direct=True).first_page) == 100

    owner.retract(root.observation_id)
    assert MAX_BASES_PER_PAGE < MAX_DEPENDENTS
    assert owner.stale().first_page == []
    assert stale_ids(owner) == [note.observation_id]
    assert len(owner.stale(types=["note"]).first_page) == 1


def test_sqlite_enters_the_index_at_each_id_and_never_reads_through_it():
    plans = []
    with create_engine("sqlite://").connect() as connection:
        tables.metadata.create_all(connection)

        @event.listens_for(connection, "before_cursor_execute")
        def explain(_connection, cursor, statement, parameters, *_):
            plans.append(
                cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters).fetchone()[3]
            )

        for count in (1, 50):
            ids, start = [f"{n:040x}" for n in range(count)], lineage.Place("", 0)
            list(lineage.dependents(connection, "default", ids, readable_types=["a"]))
            list(lineage.of_entities(connection, "default", dict.fromkeys(ids), ["a"], start))
    assert [re.findall(r"(\w+)=\?", plan) for plan in plans] == [
        ["space", "basis_id"],
        ["space", "entity_id"],
    ] * 2
