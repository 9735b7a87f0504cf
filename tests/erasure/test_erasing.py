"""What an erasure does to the state, the past and the log."""

from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from neotoma import Draft, GuestClient, facts
from neotoma.v1.observation_pb2 import Observation
from neotoma_server.instance import open_instance
from neotoma_server.maintenance.rebuild import rebuild
from neotoma_server.store.opening import open_database
from tests.erasure.traces import erase
from tests.peers.sites import failure_of
from tests.proofs.vandal import assert_sound

MAY = datetime(2024, 5, 1, tzinfo=UTC)


def person(client, key, **options):
    return client.store("person", {key: "yes"}, key=key, **options).entity_id


def erasure(entity_type, entity_id=None, source_id=""):
    erase = {"source_id": source_id}
    return Draft(Observation(entity_type=entity_type, entity_id=entity_id, erase=erase))


def test_it_is_gone_on_both_clocks_and_its_history_shows_only_the_erasure(owner):
    ada, bo = (person(owner, key, observed_at=MAY) for key in ("ada", "bo"))
    merged = owner.merge(ada, bo, observed_at=MAY).position
    owner.unmerge(ada)
    moments = [{"known_at": merged}, {"valid_at": MAY}]
    assert [owner.get(bo, **moment).fields for moment in moments] == [
        {"ada": "yes", "bo": "yes"}
    ] * 2

    erase(owner, ada)

    assert [owner.get(bo, **moment).fields for moment in moments] == [{"bo": "yes"}] * 2
    for moment in ({}, {"known_at": merged - 1}, {"valid_at": MAY}):
        assert failure_of(owner.get, ada, **moment).reason == "ENTITY_NOT_FOUND"
        assert [each.entity_id for each in owner.list("person", **moment)] == [bo]
    assert [entry.kind for entry in owner.history(ada)] == ["merge", "unmerge", "erase"]


def test_new_facts_begin_afresh_without_the_links_at_either_end(owner):
    ada, bo, cy = (person(owner, key) for key in ("ada", "bo", "cy"))
    for near, far in ((ada, bo), (bo, ada), (bo, cy)):
        owner.link(near, "knows", far)
    erase(owner, ada)
    again = owner.store("person", {"age": 3}, key="ada", observed_at=MAY, expected_version=0)
    assert (again.entity_id, again.results[0].created) == (ada, True)
    assert owner.get(ada).fields == {"age": 3}
    assert list(owner.links(ada)) == []
    assert [(link.from_id, link.to_id) for link in owner.links(bo)] == [(bo, cy)]


def test_a_write_that_is_sent_again_is_a_replay_and_brings_nothing_back(owner):
    drafts = [facts("person", {"name": key}, key=key) for key in ("ada", "bo")]
    first = owner.write(drafts, idempotency_key="k")
    position = erase(owner, first.entity_id).position
    again = owner.write(drafts, idempotency_key="k")
    assert (again.replayed, again.results) == (True, first.results)
    assert (owner.info().position, owner.count("person")) == (position, 1)


def test_a_source_is_gone_for_good_and_what_cites_it_stays(owner):
    source_id = owner.upload_source(b"minutes").source_id
    ada = person(owner, "ada", source_id=source_id)
    owner.store("firm", {}, key="acme", source_id=source_id)
    erase(owner, source_ids=[source_id])
    assert failure_of(owner.source, source_id).reason == "SOURCE_NOT_FOUND"
    assert failure_of(owner.upload_source, b"minutes").reason == "SOURCE_ERASED"
    assert owner.get(ada).fields == {"ada": "yes"}
    erasures = [(e.entity_type, e.erased_source_id) for e in owner.changes(kinds=["erase"])]
    assert erasures == [("firm", source_id), ("person", source_id)]
    assert owner.plan_erasure(ada).kept_sources == []


def test_a_guest_s_token_shows_nothing_afterwards(here, owner):
    owner.set_policy("idea", guests="read_own")
    place = {"space": owner.session.space, "data_dir": here.server.data_dir}
    with GuestClient(here.server.address, **place) as guest:
        submitted = guest.submit("idea", {"text": "x"})
        token = submitted.read_back_token
        guest.reply(token, "Hello?")
        erase(owner, submitted.submission_id, with_threads=True)
        assert failure_of(guest.submission, token).reason == "ENTITY_NOT_FOUND"
        assert failure_of(guest.reply, token, "Anyone?").reason == "ENTITY_NOT_FOUND"
    assert (owner.count("message"), owner.count("conversation")) == (0, 0)


@pytest.mark.one_engine
def test_it_needs_its_own_grant_on_every_type_that_it_touches(owner, agent):
    source_id = owner.upload_source(b"minutes").source_id
    ada = person(owner, "ada", source_id=source_id)
    owner.store("firm", {}, key="acme", source_id=source_id)
    others = agent(*(f"{action}:*" for action in ("read", "write", "correct", "delete", "admin")))
    eraser = agent("read:*", "erase:person")
    for call, argument in (
        (others.plan_erasure, ada),
        (others.erase, owner.plan_erasure(ada)),
        (agent("erase:person", "read:firm").plan_erasure, ada),
        (eraser.erase, eraser.plan_erasure(ada, with_sources=True)),
        (eraser.write, [erasure("person", source_id=source_id)]),
    ):
        assert failure_of(call, argument).reason == "NOT_GRANTED"
    assert failure_of(eraser.plan_erasure, source_ids=[source_id]).reason == "NOT_GRANTED"
    assert owner.count("person") == 1
    assert erase(eraser, ada).pending_peers is None
    assert owner.count("person") == 0


def test_a_dry_run_and_a_refused_erasure_destroy_nothing(owner):
    source_id = owner.upload_source(b"minutes").source_id
    ada = person(owner, "ada", source_id=source_id)
    before = owner.digest()
    owner.erase(owner.plan_erasure(ada, with_sources=True), dry_run=True)
    mixed = [erasure("person", ada), facts("person", {}, key="bo")]
    assert "does nothing else" in failure_of(owner.write, mixed).message
    assert (owner.digest(), owner.source(source_id).size_bytes) == (before, 7)
    assert [entry.fields for entry in owner.history(ada)] == [{"ada": "yes"}]


def test_the_database_allows_no_other_change_to_the_log(here, owner):
    ada, bo = (owner.store("person", {"n": 1}, key=key) for key in ("ada", "bo"))
    deleted = owner.delete(ada.entity_id).position
    erased = erase(owner, ada.entity_id).position
    later = owner.store("person", {"n": 2}, key="ada").position
    blank = "body = :empty, observed_at_us = 0"

    def change(position, assignments):
        update = f"UPDATE observations SET {assignments} WHERE space = :space AND position = :at"
        values = {"space": owner.session.space, "at": position, "empty": b"", "forged": b"x"}
        with database.writing() as connection:
            return connection.execute(text(update), values).rowcount

    with closing(open_database(here.server.database_url, here.server.data_dir)) as database:
        is_postgres = bool(here.server.database_url)
        warranted = blank + ", source_name = 'erasure of ' || position" * is_postgres
        assert change(ada.position, warranted) == 1
        for position, assignments in (
            (deleted, warranted),
            (ada.position, f"{warranted}, chain = :forged"),
            *((position, blank) for position in (bo.position, deleted, erased, later)),
            (ada.position, "body = :forged"),
            (ada.position, "source_name = 'forged'"),
            (ada.position, "entity_id = 'forged'"),
            (ada.position, "chain = :forged"),
        ):
            with pytest.raises(DBAPIError, match="append-only"):
                change(position, assignments)


def test_the_log_verifies_and_rebuilds_to_the_same_digest_and_versions(here, owner):
    source_id = owner.upload_source(b"minutes").source_id
    ada, bo, cy, di = (person(owner, key, source_id=source_id) for key in ("ada", "bo", "cy", "di"))
    owner.write([facts("person", {f"f{n}": n, f"g{n}": n}, entity_id=ada) for n in range(70)])
    owner.update(bo, {"bo": "no"})
    owner.merge(bo, ada)
    owner.link(cy, "knows", bo)
    owner.link(ada, "knows", di)
    owner.unlink(ada, "knows", di)
    erase(owner, ada, with_sources=True)
    person(owner, "bo")
    owner.link(cy, "likes", ada)

    def state():
        versions = {each.entity_id: each.version for each in owner.list()}
        return owner.digest(), versions, list(owner.links(cy))

    before, space = state(), owner.session.space
    instance = open_instance(here.server.data_dir, here.server.database_url)
    with closing(instance.database):
        assert_sound(here.server, space)
        rebuild(instance, space, lambda *_: None)
        assert_sound(here.server, space)
        assert state() == before
    assert before[1].keys() == {ada, cy, di}
