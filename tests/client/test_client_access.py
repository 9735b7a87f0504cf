"""Keys, grants, policies, spaces, the audit trail and external actors."""

import stat
import time
from itertools import islice

import jwt
import pytest

from neotoma import ExternalActor, Key, NeotomaError, facts
from neotoma._client import access

pytestmark = pytest.mark.one_engine


def reason_of(call, *arguments, **options):
    with pytest.raises(NeotomaError) as failure:
        call(*arguments, **options)
    return failure.value.reason


@pytest.fixture
def owner(join):
    return join()


@pytest.fixture
def key_file(owner, tmp_path):
    """Of the agent `bot`, who may read and write tasks."""
    key, path = Key.generate(), tmp_path / "bot.pem"
    key.save(path)
    owner.register_key("bot", key.public_key, ["read:task", "write:task"])
    return path


def test_a_key_is_suspended_resumed_and_revoked_in_the_audit_trail(owner, join, key_file):
    bot = join(key=key_file)
    me = bot.whoami()
    assert (me.name, me.status, me.grants) == ("bot", "active", ["read:task", "write:task"])
    agents = owner.keys()
    assert [agent for agent in agents if not agent.all_spaces] == [me]
    assert owner.suspend_key("bot").status == "suspended"
    assert reason_of(bot.whoami) == "KEY_SUSPENDED"
    assert owner.resume_key("bot") == bot.whoami() == me
    assert owner.revoke_key("bot").status == "revoked"
    assert reason_of(bot.whoami) == "KEY_REVOKED"
    assert reason_of(owner.resume_key, "bot") == "CHANGE_NOT_ALLOWED"
    trail = [entry for entry in owner.audit() if entry.subject == "bot"]
    assert [(entry.actor, entry.change) for entry in trail] == [
        ("owner", f"key {change}") for change in ("registered", "suspended", "resumed", "revoked")
    ]
    assert next(iter(owner.audit(newest_first=True))) == trail[-1]


def test_grants_change_and_a_ceiling_of_zero_holds(owner, join, key_file):
    bot = join(key=key_file)
    agent = owner.update_grants("bot", add=["write:task"], remove=["read:task"], max_priority=0)
    assert (agent.grants, agent.max_priorities) == (["write:task"], {"task": 0})
    stored = bot.store("task", {"title": "x"}, key="k")
    assert reason_of(bot.store, "task", {"title": "y"}, key="k", priority=1) == "PRIORITY_TOO_HIGH"
    assert reason_of(bot.get, stored.entity_id) == "NOT_GRANTED"
    assert (
        reason_of(owner.update_grants, "bot", add=["read:*"], max_priority=1) == "INVALID_REQUEST"
    )


@pytest.mark.parametrize("seconds", [120, 86_400])
def test_tokens_keep_within_the_key_s_lifetime(owner, join, key_file, seconds):
    owner.update_grants("bot", max_token_lifetime_seconds=seconds)
    bot = join(key=key_file)
    assert bot.whoami().max_token_lifetime_seconds == seconds
    for wanted, lifetime in ((seconds, seconds), (None, min(seconds, 1800))):
        before = int(time.time())
        claims = jwt.decode(bot.token(wanted), options={"verify_signature": False})
        assert before <= claims["exp"] - lifetime <= time.time()
    assert reason_of(bot.token, seconds + 1) == "INVALID_REQUEST"


def test_a_rotated_key_is_the_same_agent_in_a_private_file(join, key_file):
    bot, old = join(key=key_file), Key.load(key_file)
    stored = bot.store("task", {"title": "x"}, key="k")
    agent = bot.rotate_key_file().agent
    assert (agent.public_key, agent.former_keys) == (
        Key.load(key_file).public_key,
        [old.public_key],
    )
    bot.update(stored.entity_id, {"title": "y"})
    assert [entry.provenance.writer for entry in bot.history(stored.entity_id)] == ["bot", "bot"]
    assert reason_of(join(key=old).whoami) == "KEY_REVOKED"
    files = list(key_file.parent.glob("bot.pem*"))
    assert {Key.load(path).public_key for path in files} == {old.public_key, agent.public_key}
    assert [stat.S_IMODE(path.stat().st_mode) for path in files] == [0o600, 0o600]


def test_a_rotation_repeats_neither_events_nor_writes(owner, join, key_file):
    owner.create_subscription("tasks", types=["task"])
    bot, once = join(key=key_file), {"new": True, "idempotency_key": "k"}
    first = bot.store("task", {"title": "x"}, **once)
    second = bot.store("task", {"title": "y"}, new=True)
    events = bot.watch(subscription="tasks", timeout=20)
    assert [event.entity_id for event in islice(events, 2)] == [first.entity_id, second.entity_id]
    events.close()  # Before the second counts as handled.
    bot.rotate_key_file()
    assert next(iter(bot.watch(subscription="tasks", timeout=20))).entity_id == second.entity_id
    again = bot.store("task", {"title": "x"}, **once)
    assert (again.replayed, again.entity_id) == (True, first.entity_id)
    assert reason_of(bot.store, "task", {"title": "z"}, **once) == "IDEMPOTENCY_KEY_REUSED"
    assert bot.count("task") == 2


class Crash(BaseException):
    pass


@pytest.mark.parametrize("step", ["rotate_key", "promote_next_key"])
def test_a_rotation_that_crashes_is_finished_by_the_next(join, key_file, monkeypatch, step):
    def crash(*_):
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(access, step, crash)
        join(key=key_file).rotate_key_file()
    waiting = Key.load(key_file.with_suffix(".pem.next"))
    if step == "promote_next_key":
        with pytest.raises(NeotomaError, match="`neotoma key rotate` finishes it"):
            join(key=key_file).whoami()
    agent = join(key=key_file).rotate_key_file().agent
    assert (agent.public_key, len(agent.former_keys)) == (waiting.public_key, 1)
    assert join(key=key_file).whoami() == agent
    assert not key_file.with_suffix(".pem.next").exists()


def test_a_rotation_never_replaces_somebody_else_s_file(join, key_file, shared_server, tmp_path):
    other, path = Key.generate(), tmp_path / "keys" / "bot.pem"
    other.save(path)
    admin = join(key=shared_server.data_dir / "keys" / "owner.pem", data_dir=tmp_path)
    assert reason_of(admin.rotate_key_file, "bot") == "KEY_FILE"
    assert reason_of(admin.rotate_key_file, "nobody") == "AGENT_NOT_FOUND"
    assert Key.load(path).public_key == other.public_key
    assert join(key=key_file).whoami().former_keys == []


def test_a_policy_keeps_what_a_change_leaves_out(owner):
    owner.set_policy("idea", guests="open", writable=["text"], minimum_tier="claimed")
    policy = owner.set_policy("idea", readable=["status"], read_back_lifetime_seconds=60)
    assert list(owner.policies()) == [policy]
    assert (policy.guests, policy.writable, policy.minimum_tier) == ("open", ["text"], "CLAIMED")
    assert owner.set_policy("idea", writable=["*"]).writable == ["*"]
    for bad in ({"readable": []}, {"readable": ["*", "status"]}, {"guests": "ajar"}):
        assert reason_of(owner.set_policy, "idea", **bad) == "INVALID_REQUEST"
    owner.set_guest_limits(max_streams=3)
    limits = owner.set_guest_limits(writes_per_minute=7)
    assert owner.guest_limits() == limits
    assert (limits.max_streams, limits.writes_per_minute, limits.calls_per_minute) == (3, 7, 1200)
    assert reason_of(owner.set_guest_limits, max_streams=0) == "INVALID_REQUEST"


def test_a_key_knows_only_its_own_space(owner, join, key_file, space):
    assert {"default", space} <= set(owner.spaces())
    assert list(join(key=key_file).spaces()) == [space]
    assert reason_of(join(key=key_file, space="default").whoami) == "KEY_UNKNOWN"
    assert reason_of(join(key=key_file).create_space, "more") == "NOT_GRANTED"


def test_provenance_names_the_outside_person(owner):
    ada, ivo = ExternalActor("github", "17", "Ada", "oauth"), ExternalActor("mail", "ivo")
    task_id = owner.store("task", {"a": 1}, key="k", on_behalf_of=ada).entity_id
    owner.update(task_id, {"b": 1}, on_behalf_of=ivo)
    owner.correct(task_id, {"c": 1}, on_behalf_of=ada)
    owner.write([facts("task", {"d": 1}, key="k")])
    actors = [origin.on_behalf_of for origin in owner.get(task_id).provenance.values()]
    assert actors == [ada, ivo, ada, None]
    assert [entry.provenance.on_behalf_of for entry in owner.history(task_id)] == actors
    for bad in ("github:17", ExternalActor("github", "")):
        assert reason_of(owner.update, task_id, {"a": 2}, on_behalf_of=bad) == "INVALID_REQUEST"
