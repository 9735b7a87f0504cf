"""A grant allows one action on one type in one space, and nothing beside it."""

import pytest

from neotoma.v1.access_service_pb2 import (
    RegisterKeyRequest,
    SetGuestLimitsRequest,
    SetPolicyRequest,
    UpdateGrantsRequest,
)
from neotoma.v1.observation_pb2 import Observation
from tests.access.parties import drain, fresh, grant, on_one_engine, outcome, texts
from tests.harness.wire import text_facts
from tests.server.raw import refused

ACTIONS = ["read", "write", "correct", "link", "merge", "delete", "erase", "schema", "revert"]


@on_one_engine
def test_each_kind_of_observation_needs_its_own_action(owner):
    first, second = owner.write(text_facts("thing", "a", {"x": "1"})), owner.store("thing", "b")
    link = {"kind": "near", "to_entity_id": second}
    of_things = {"entity_types": ["thing"]}
    statements = {
        "facts": ("write", {}),
        "correction": ("correct", {"fields": {"x": {"text": "2"}}}),
        "retract": ("correct", {"observation_id": first.observation_id}),
        "reinstate": ("correct", {"observation_id": first.observation_id}),
        "link": ("link", link),
        "unlink": ("link", link),
        "merge": ("merge", {"into_entity_id": second}),
        "unmerge": ("merge", {}),
        "delete": ("delete", {}),
        "restore": ("delete", {}),
        "schema": ("schema", {"description": "Things"}),
        "revert": ("revert", of_things | {"observation_ids": [first.observation_id]}),
        "unrevert": ("revert", of_things),
        "erase": ("erase", {}),
    }
    kinds = Observation.DESCRIPTOR.oneofs_by_name["statement"].fields
    assert statements.keys() == {kind.name for kind in kinds}
    for kind, (needed, body) in statements.items():
        rest = [f"{action}:*" for action in ACTIONS if action != needed]
        lacking, having = owner.agent(*rest, f"{needed}:other"), owner.agent(f"{needed}:thing")
        parts = {kind: body}
        if needed != "revert":
            parts["entity_type"] = "thing"
        if needed not in ("revert", "schema"):
            parts["entity_id"] = first.entity_id
        with refused("NOT_GRANTED", f"{needed}:thing"):
            lacking.write(**parts)
        written = having.write(**parts)
        if kind == "revert":
            statements["unrevert"][1]["revert_id"] = written.observation_id


@on_one_engine
def test_a_grant_does_not_reach_another_type_by_way_of_its_own(owner):
    agent = owner.agent(*(f"{action}:task" for action in ACTIONS))
    task, secret = agent.store("task"), owner.write(text_facts("contact", "a", {"city": "Ghent"}))
    before = owner.trace()

    def attempts(entity_id, observation_id):
        return [
            outcome(agent.write, entity_type="task", **parts)
            for parts in [
                {"entity_id": entity_id, "facts": {}},
                {"entity_id": entity_id, "delete": {}},
                {"entity_id": task, "merge": {"into_entity_id": entity_id}},
                {"entity_id": task, "link": {"kind": "about", "to_entity_id": entity_id}},
                {"entity_id": task, "retract": {"observation_id": observation_id}},
            ]
        ]

    refusals = attempts(secret.entity_id, secret.observation_id)
    assert "ok" not in refusals
    assert refusals == attempts(f"contact_{'0' * 32}", secret.observation_id[:-8] + "0" * 8)
    mixed = agent.sign(text_facts("task", "b", {}), text_facts("contact", "b", {}))
    assert outcome(agent.call, "Write", signed=mixed) == "NOT_GRANTED"
    assert owner.trace() == before


@on_one_engine
def test_a_writer_that_may_not_read_learns_nothing_from_its_reply(owner):
    existing = owner.write(text_facts("contact", "a", {"city": "Ghent", "email": "a@example.com"}))
    writer = owner.agent("write:contact")
    for key in ("a", "new"):
        outdated = text_facts("contact", key, {"email": "a@example.com"})
        outdated.observed_at.FromSeconds(1)
        result = writer.write(outdated)
        told = [field.name for field, _ in result.ListFields()]
        assert told == ["entity_id", "observation_id", "position", "applied"]
        assert result.applied == ["email"]
    for probe in ({"expected_version": 0}, {"supersedes": [existing.observation_id]}):
        with refused("NOT_GRANTED", "read:contact"):
            writer.write(entity_type="contact", key="a", facts={}, **probe)


@on_one_engine
@pytest.mark.parametrize(
    ("ceilings", "highest"),
    [({"task": 5}, 5), ({"*": 0}, 0), ({"task": -2}, -2), ({"task": 5, "*": 7, "note": 9}, 7)],
)
def test_a_ceiling_on_priority(owner, ceilings, highest):
    agent = owner.agent(*(grant(f"write:{t}", max_priority=most) for t, most in ceilings.items()))
    agent.write(entity_type="task", key="a", facts={"priority": highest})
    with refused("PRIORITY_TOO_HIGH", f"at most {highest}"):
        agent.write(entity_type="task", key="a", facts={"priority": highest + 1})
    owner.call("UpdateGrants", name=agent.name, add=[grant("write:task")])
    agent.write(entity_type="task", key="a", facts={"priority": 1000})


@on_one_engine
def test_a_minimum_tier_holds_for_the_owner_too(owner):
    owner.open("payment", "CLOSED", minimum_tier="TIER_SIGNED")
    payment = owner.store("payment")
    for parts in ({"key": "b", "facts": {}}, {"entity_id": payment, "delete": {}}):
        with refused("TIER_TOO_LOW", "SIGNED"):
            owner.call("Write", plain={"observations": [{"entity_type": "payment", **parts}]})
    owner.call("Write", plain={"observations": [text_facts("note", "a", {})]})


@on_one_engine
def test_taking_a_grant_away_ends_the_streams_that_had_it_and_no_others(owner):
    narrowed, bystander = (owner.agent("read:task", "read:note") for _ in range(2))
    ending, lasting = narrowed.stream("Watch"), bystander.stream("Watch")
    next(ending), next(lasting)
    owner.call("UpdateGrants", name=narrowed.name, remove=[grant("read:note")])
    note = owner.store("note")
    with refused("SETTINGS_CHANGED"):
        drain(ending)
    assert outcome(narrowed.get, note) == "ENTITY_NOT_FOUND"
    assert any(note in str(response) for response in lasting)


@on_one_engine
def test_a_setting_that_makes_no_sense_is_refused_and_not_stored(owner):
    name = owner.agent("write:*").name
    before = owner.trace()
    for reason, rpc, fields in [
        ("INVALID_REQUEST", "UpdateGrants", {"name": name, "remove": [grant("write:task")]}),
        ("INVALID_REQUEST", "UpdateGrants", {"name": name, "add": [grant("admin:task")]}),
        ("INVALID_REQUEST", "UpdateGrants", {"name": name, "add": [grant("read:Task")]}),
        ("INVALID_REQUEST", "UpdateGrants", {"name": name, "add": [grant("unspecified:*")]}),
        ("INVALID_REQUEST", "UpdateGrants", {"name": name, "max_token_lifetime_seconds": -1}),
        ("AGENT_NOT_FOUND", "UpdateGrants", {"name": "nul\0"}),
        ("INVALID_REQUEST", "SetKeyStatus", {"name": name}),
        ("INVALID_REQUEST", "RegisterKey", {"name": "guest:a", "public_key": bytes(32)}),
        ("INVALID_REQUEST", "RegisterKey", {"name": "zeros", "public_key": bytes(32)}),
        ("INVALID_REQUEST", "RegisterKey", {"name": "short", "public_key": b"abc"}),
        ("INVALID_REQUEST", "SetPolicy", {"policy": {"entity_type": "*"}}),
        ("UNKNOWN_FORMAT", "SetPolicy", {"policy": {"entity_type": "task", "guest_mode": 99}}),
        ("INVALID_REQUEST", "SetGuestLimits", {"limits": {"max_streams": -1}}),
        ("INVALID_REQUEST", "SetGuestLimits", {"limits": {"max_write_bytes": 2**20 + 1}}),
        ("INVALID_REQUEST", "CreateSpace", {"name": "*"}),
        ("ALREADY_EXISTS", "CreateSpace", {"name": "default"}),
    ]:
        assert outcome(owner.call, rpc, **fields) == reason, fields

    key = owner.guest(signs=True).key.public_key
    register = RegisterKeyRequest(name="new", public_key=key, grants=[grant("read:*")])
    update = UpdateGrantsRequest(name=name, add=[grant("read:*")])
    policy, limits = SetPolicyRequest(policy={"entity_type": "task"}), SetGuestLimitsRequest()
    for rpc, request, part in [
        ("RegisterKey", register, register.grants[0]),
        ("UpdateGrants", update, update.add[0]),
        ("SetPolicy", policy, policy.policy),
        ("SetGuestLimits", limits, limits.limits),
    ]:
        request.space = owner.space
        part.MergeFromString(b"\xf8\x07\x01")  # A restriction from some later version.
        assert outcome(owner.call, rpc, request) == "UNKNOWN_FORMAT"
    assert owner.trace() == before


def test_spaces_with_like_names_share_nothing(operator):
    stem = fresh("team")
    spaces = [operator.new_space(stem + end) for end in ("_a", "-a", "_ab")]
    agents = [space.agent("read:*", "write:*", "admin:*") for space in spaces]
    field = "it's.100%"
    for agent in agents:
        signed = agent.sign(text_facts("task", "a", {field: agent.space}), idempotency_key="k")
        agent.call("Write", signed=signed)
    for agent, neighbour in zip(agents, [*agents[1:], agents[0]], strict=True):
        (snapshot,) = agent.call("ListEntities").snapshots
        assert texts(snapshot.fields) == {field: agent.space}
        assert [each.name for each in agent.call("ListSpaces").spaces] == [agent.space]
        assert [each.name for each in agent.call("ListKeys").agents] == [agent.name]
        assert [entry.subject for entry in agent.audit()] == [agent.space, agent.name]
        assert outcome(agent.set_status, neighbour, "REVOKED") == "AGENT_NOT_FOUND"
        for space in (neighbour.space, "absent"):
            assert outcome(agent.but(space=space).call, "ListEntities") == "KEY_UNKNOWN"
            assert outcome(agent.but(space=space).guest().submit, "task") == "CLOSED_TO_GUESTS"
    signed = spaces[0].sign(text_facts("task", "b", {}))
    assert outcome(spaces[1].call, "Write", signed=signed) == "WRONG_SPACE"
