"""The life of a key: its tokens, suspension, revocation, rotation and recovery."""

import json
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import jwt
import pytest
from sqlalchemy import inspect
from sqlalchemy.exc import DBAPIError

from neotoma.keys import Key
from neotoma.signing import bearer_token
from neotoma.v1.access_pb2 import Agent
from neotoma_server.core.errors import StartupError
from neotoma_server.core.limits import MAX_OWN_ROTATIONS
from neotoma_server.instance import open_instance
from neotoma_server.maintenance.owner import recover_owner
from neotoma_server.store import settings
from neotoma_server.store.opening import open_database
from tests.access.parties import Admin, drain, fresh, grant, on_one_engine, outcome
from tests.harness.waiting import wait_until
from tests.harness.wire import open_channel, text_facts
from tests.server.raw import refused


def rotated(agent, by=None):
    key = Key.generate()
    (by or agent).call("RotateKey", name=agent.name, new_public_key=key.public_key)
    return agent.but(key=key)


@on_one_engine
def test_a_bad_token_has_its_own_reason_and_never_passes_as_a_guest(owner):
    owner.open("task", "OPEN")
    agent, revoked = owner.agent("read:*", "write:*"), owner.agent("read:*", "write:*")
    owner.set_status(revoked, "REVOKED")
    key, instance_id = agent.key, agent.instance_id
    claims = {"sub": key.public_key.hex(), "aud": instance_id, "exp": int(time.time()) + 600}
    good = bearer_token(key, instance_id, 600)
    changed = good[:-9] + ("B" if good[-9] == "A" else "A") + good[-8:]
    padded = jwt.encode(claims | {"pad": "x" * 3000}, key.as_cryptography_key(), "EdDSA")
    before = owner.trace()
    for token, reason in [
        (bearer_token(key, instance_id, -1), "TOKEN_EXPIRED"),
        (bearer_token(key, instance_id, 7200), "TOKEN_TOO_LONG_LIVED"),
        (bearer_token(key, "elsewhere", 600), "TOKEN_WRONG_AUDIENCE"),
        (jwt.encode(claims, key.public_key.hex(), "HS256"), "TOKEN_WRONG_ALGORITHM"),
        (padded, "TOKEN_INVALID"),
        (changed, "TOKEN_INVALID"),
        (bearer_token(revoked.key, instance_id, 600), "KEY_REVOKED"),
    ]:
        agent.bear(token)
        assert outcome(agent.store, "task") == reason
        assert outcome(agent.submit, "task") == reason
        assert outcome(agent.call, "ListEntities") == reason
    assert owner.trace() == before


@on_one_engine
def test_an_agent_can_be_allowed_longer_tokens(owner):
    agent = owner.agent(max_token_lifetime_seconds=86_400)
    agent.bear(bearer_token(agent.key, agent.instance_id, 80_000)).call("WhoAmI")
    owner.call("UpdateGrants", name=agent.name, max_token_lifetime_seconds=0)
    assert outcome(agent.call, "WhoAmI") == "TOKEN_TOO_LONG_LIVED"


@on_one_engine
def test_an_agent_is_served_throughout_a_flood_of_strangers(owner, shared_server):
    owner.open("feedback", "OPEN")
    owner.limit_guests(calls_per_minute=1)
    owner.guest().call("ListGuestTypes")
    agent = owner.agent("read:task", "write:task")

    def flood(_):
        with open_channel(shared_server) as channel:
            strangers = (owner.but(channel=channel).guest(signs=True) for _ in range(15))
            return {
                (outcome(each.store, "task"), outcome(each.submit, "feedback"))
                for each in strangers
            }

    with ThreadPoolExecutor(8) as pool:
        refusals = pool.map(flood, range(8))
        stored = [agent.store("task", str(number)) for number in range(10)]
        assert set().union(*refusals) == {("KEY_UNKNOWN", "RATE_LIMITED")}
    assert [each.entity_id for each in owner.call("ListEntities").snapshots] == sorted(stored)


def test_suspension_can_be_undone_and_revocation_cannot(owner):
    agent = owner.agent("write:task")
    owner.set_status(agent, "SUSPENDED")
    assert outcome(agent.store, "task") == outcome(rotated, agent) == "KEY_SUSPENDED"
    owner.set_status(agent, "ACTIVE")
    task = agent.store("task", title="Paint")
    owner.set_status(agent, "REVOKED")
    assert outcome(agent.store, "task") == "KEY_REVOKED"
    assert outcome(owner.set_status, agent, "ACTIVE") == "CHANGE_NOT_ALLOWED"
    assert outcome(rotated, agent, by=owner) == "CHANGE_NOT_ALLOWED"
    for name, key in [(agent.name, Key.generate()), (fresh(), agent.key)]:
        with refused("ALREADY_EXISTS"):
            owner.call("RegisterKey", name=name, public_key=key.public_key)
    assert owner.get(task).fields["title"].provenance.writer.name == agent.name


def test_after_rotation_the_history_is_still_one_agents(owner):
    old = owner.agent("read:*", "write:*")
    message = old.store("message", body="Helo")
    first = text_facts("contact", "a", {"city": "Ghent"})
    old.call("Write", signed=old.sign(first, idempotency_key="k"))
    stream = old.stream("Watch")
    next(stream)

    new = rotated(rotated(old), by=owner)
    with refused("KEY_REVOKED", "replaced"):
        drain(stream)
    assert outcome(old.store, "contact") == "KEY_REVOKED"
    assert new.call("Write", signed=new.sign(first, idempotency_key="k")).replayed
    city = new.get(new.store("contact", "a", city="Porto")).fields["city"]
    writer = city.provenance.writer
    assert (writer.name, writer.first_key) == (old.name, old.key.public_key)
    assert (city.value.text, list(city.conflicts)) == ("Porto", [])
    new.change(message, body="Hello")
    assert outcome(owner.change, message, body="Goodbye") == "NOT_THE_SENDER"
    with refused("ALREADY_EXISTS"):
        new.call("RotateKey", new_public_key=old.key.public_key)


@on_one_engine
def test_only_an_admin_rotates_another_key_or_one_without_end(owner, database):
    agent = owner.agent()
    assert outcome(rotated, owner.agent(), by=agent) == "NOT_GRANTED"
    worn = Agent()
    worn.CopyFrom(agent.call("WhoAmI").agent)
    worn.former_keys.extend(number.to_bytes(32) for number in range(MAX_OWN_ROTATIONS - 1))
    with database.writing() as connection:
        settings.define(connection, owner.space, agent.name, worn, "owner", "key rotated")
        connection.commit()
    agent = rotated(agent)
    assert outcome(rotated, agent) == "LIMIT_EXCEEDED"
    rotated(agent, by=owner).call("WhoAmI")


@on_one_engine
def test_the_admin_of_one_space_has_no_hold_on_the_owner(owner):
    admin = owner.agent("admin:*")
    assert outcome(admin.set_status, owner, "REVOKED") == "AGENT_NOT_FOUND"
    assert outcome(rotated, owner, by=admin) == "AGENT_NOT_FOUND"
    assert outcome(admin.agent, "admin:*", all_spaces=True) == "NOT_GRANTED"
    for name, key in [("owner", Key.generate()), ("neotoma", Key.generate()), ("x", owner.key)]:
        with refused("ALREADY_EXISTS"):
            admin.call("RegisterKey", name=name, public_key=key.public_key)
    assert not any(entry.all_spaces for entry in admin.call("ListAuditEntries").entries)


def test_the_audit_trail_has_each_change_once(owner):
    admin = owner.agent("admin:*")
    agent = admin.agent()
    admin.open("feedback", "READ_OWN")
    submission_id = owner.guest().submit("feedback").submission_id
    key = Key.generate().public_key
    for _ in range(2):
        admin.call("UpdateGrants", name=agent.name, add=[grant("read:task")])
        admin.call("RotateKey", name=agent.name, new_public_key=key)
        admin.set_status(agent, "REVOKED")
        admin.limit_guests(max_streams=3)
        admin.call("RevokeReadBack", submission_id=submission_id)
    entries = owner.audit()
    assert [(entry.actor, entry.change, entry.subject) for entry in entries] == [
        ("owner", "space created", owner.space),
        ("owner", "key registered", admin.name),
        (admin.name, "key registered", agent.name),
        (admin.name, "policy set", "feedback"),
        (admin.name, "grants changed", agent.name),
        (admin.name, "key rotated", agent.name),
        (admin.name, "key revoked", agent.name),
        (admin.name, "guest limits set", owner.space),
        (admin.name, "read-back revoked", submission_id),
    ]
    assert json.loads(entries[5].details)["public_key"] == key.hex()
    page = admin.call("ListAuditEntries", newest_first=True, page_size=4)
    rest = admin.call("ListAuditEntries", newest_first=True, page_token=page.next_page_token)
    assert [*page.entries, *rest.entries] == entries[::-1]


def test_the_database_refuses_to_alter_the_audit_trail(owner, database, engine):
    before = owner.audit()
    changes = ["UPDATE audit SET actor = 'nobody'", "DELETE FROM audit"]
    for change in changes + ["TRUNCATE audit"] * (engine == "postgres"):
        with pytest.raises(DBAPIError, match="append-only"), database.writing() as connection:
            connection.exec_driver_sql(change)
    assert owner.audit() == before


def test_a_change_through_one_server_holds_on_another(owner, shared_server):
    owner.open("feedback", "READ_OWN")
    with closing(shared_server.sibling()) as sibling, open_channel(sibling) as far:
        # New keys work there at once, without waiting for its next look at the settings.
        revoked, suspended, narrowed = (owner.agent("read:*").but(channel=far) for _ in range(3))
        guest = owner.guest().but(channel=far)
        submitted = guest.submit("feedback")
        endings = {
            "KEY_REVOKED": revoked.stream("Watch"),
            "KEY_SUSPENDED": suspended.stream("Watch"),
            "NOT_GRANTED": narrowed.stream("Watch"),
            "READ_BACK_TOKEN_INVALID": guest.follow(submitted),
        }
        for stream in endings.values():
            next(stream)
        owner.set_status(revoked, "REVOKED")
        owner.set_status(suspended, "SUSPENDED")
        owner.call("UpdateGrants", name=narrowed.name, remove=[grant("read:*")])
        owner.call("RevokeReadBack", submission_id=submitted.submission_id)
        for reason, stream in endings.items():
            assert outcome(drain, stream) == reason
        assert outcome(revoked.call, "ListEntities") == "KEY_REVOKED"

        admin = owner.agent("admin:*").but(channel=far)
        admin.call("ListKeys")
        owner.set_status(admin, "SUSPENDED")
        assert outcome(admin.set_status, admin, "ACTIVE") == "KEY_SUSPENDED"


def test_the_owner_cannot_be_locked_out(server):
    with open_channel(server) as channel:
        lost = Admin.owner_of(server, channel)
        task = lost.store("task", title="Paint")
        for status in ("SUSPENDED", "REVOKED"):
            assert outcome(lost.set_status, lost, status) == "CHANGE_NOT_ALLOWED"
        demotion = {"name": "owner", "remove": [grant("admin:*")]}
        assert outcome(lost.call, "UpdateGrants", **demotion) == "CHANGE_NOT_ALLOWED"
        usurper = lost.agent("admin:*", all_spaces=True)
        usurper.call("UpdateGrants", **demotion)
        usurper.set_status(lost, "REVOKED")
        (server.data_dir / "keys" / "owner.pem").unlink()

        path = recover_owner(server.data_dir, server.database_url)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        owner = Admin.owner_of(server, channel)
        latest = owner.call("ListAuditEntries", newest_first=True).entries[0]
        assert (latest.actor, latest.change) == ("neotoma", "owner key recovered")
        assert owner.get(task).fields["title"].provenance.writer.name == "owner"
        owner.set_status(usurper, "REVOKED")
        assert outcome(lost.call, "WhoAmI") == "KEY_REVOKED"

        recover_owner(server.data_dir, server.database_url)
        wait_until(lambda: outcome(owner.call, "WhoAmI") == "KEY_REVOKED", "the old key to end")
        (kept,) = path.parent.glob("owner.replaced-by-*")
        assert Key.load(kept).public_key == owner.key.public_key


def test_recovery_in_the_wrong_place_makes_no_new_instance(tmp_path):
    with pytest.raises(StartupError, match="not a server's data folder"):
        recover_owner(tmp_path, None)
    Key.generate().save(tmp_path / "instance.pem")
    with pytest.raises(StartupError, match="--database-url"):
        recover_owner(tmp_path, None)
    assert [path.name for path in tmp_path.iterdir()] == ["instance.pem"]


def test_recovery_on_the_wrong_database_leaves_it_and_the_owners_key_alone(postgres, tmp_path):
    open_instance(tmp_path, None).database.close()
    path, url = tmp_path / "keys" / "owner.pem", postgres.create_database()
    before = path.read_bytes()
    with pytest.raises(StartupError, match="No server has used"):
        recover_owner(tmp_path, url)
    assert path.read_bytes() == before
    with closing(open_database(url, tmp_path)) as wrong:
        assert inspect(wrong.engine).get_table_names() == []
    postgres.drop_database(url)
