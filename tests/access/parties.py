"""Callers of one space, with any key or none, through bare stubs."""

import uuid

import pytest

from neotoma.clock import IncreasingClock
from neotoma.keys import OWNER, Key, key_path
from neotoma.signing import bearer_token, instance_id_of, sign_write
from neotoma.v1.access_pb2 import Action, Grant
from neotoma.v1.observation_pb2 import Observation
from neotoma_server.core.names import type_of
from tests.harness.wire import text_facts
from tests.server.raw import Raw, Refused

# For what is decided from the settings in memory, and so cannot differ by engine.
on_one_engine = pytest.mark.one_engine


def fresh(prefix="n"):
    return prefix + uuid.uuid4().hex[:16]


def grant(spelled, **settings):
    action, entity_type = spelled.split(":")
    return Grant(
        action=Action.Value(f"ACTION_{action.upper()}"), entity_type=entity_type, **settings
    )


def texts(fields):
    """Of a submission or a snapshot."""
    return {name: getattr(field, "value", field).text for name, field in fields.items()}


def outcome(call, /, *args, **fields):
    """The reason for which it is refused, or "ok"."""
    try:
        call(*args, **fields)
    except Refused as refusal:
        return refusal.reason
    return "ok"


def drain(stream):
    """Reads until the stream fails."""
    for _ in stream:
        pass


class Party(Raw):
    def __init__(self, channel, instance_id, space, key=None, name=""):
        self.channel, self.instance_id, self.space = channel, instance_id, space
        self.key, self.name = key, name
        self._clock = IncreasingClock()
        self.metadata = ()
        if key:
            self.bear(bearer_token(key, instance_id, 3000))

    def bear(self, token):
        self.metadata = (("authorization", f"Bearer {token}"),)
        return self

    def but(self, **changes):
        """The same party with another `channel`, `space`, `key` or `name`."""
        same = {"channel": self.channel, "space": self.space, "key": self.key, "name": self.name}
        return type(self)(instance_id=self.instance_id, **same | changes)

    def stream(self, name, /, request=None, metadata=None, **fields):
        return super().stream(name, request, metadata, space=self.space, **fields)

    def sign(self, *observations, idempotency_key=""):
        return sign_write(
            self.key,
            observations,
            instance_id=self.instance_id,
            space=self.space,
            written_at_us=self._clock.now_us(),
            idempotency_key=idempotency_key,
        )

    def write(self, observation=None, /, **parts):
        """One signed observation. Returns its result."""
        return self.call("Write", signed=self.sign(observation or Observation(**parts))).results[0]

    def store(self, entity_type, key="a", /, **fields):
        return self.write(text_facts(entity_type, key, fields)).entity_id

    def change(self, entity_id, /, **fields):
        observation = text_facts(type_of(entity_id), "", fields)
        observation.entity_id = entity_id
        self.write(observation)

    def merge(self, entity_id, into_id):
        merge = {"into_entity_id": into_id}
        self.write(entity_type=type_of(entity_id), entity_id=entity_id, merge=merge)

    def get(self, entity_id):
        return self.call("GetEntity", entity_id=entity_id).snapshot

    def submission(self, entity_type, retry_key="", /, **fields):
        """The fields of a SubmitRequest, signed if the party has a key."""
        observation = text_facts(entity_type, "", fields)
        observation.ClearField("key")
        if self.key:
            return {"name": self.name, "signed": self.sign(observation, idempotency_key=retry_key)}
        plain = {"entity_type": entity_type, "fields": observation.facts.fields}
        return {"name": self.name, "plain": plain | {"idempotency_key": retry_key}}

    def submit(self, entity_type, retry_key="", /, **fields):
        return self.call("Submit", **self.submission(entity_type, retry_key, **fields))

    def read_back(self, submitted):
        return self.call("GetSubmission", read_back_token=submitted.read_back_token)

    def follow(self, submitted):
        return self.stream("WatchSubmission", read_back_token=submitted.read_back_token)

    def reply(self, submitted, **fields):
        return self.call("Reply", read_back_token=submitted.read_back_token, **fields)

    def guest(self, name="", *, signs=False):
        return self.but(key=Key.generate() if signs else None, name=name)


class Admin(Party):
    @classmethod
    def owner_of(cls, server, channel):
        instance_id = instance_id_of(Key.load(server.data_dir / "instance.pem").public_key)
        key = Key.load(key_path(server.data_dir, OWNER))
        return cls(channel, instance_id, "default", key, OWNER)

    def new_space(self, name=None):
        name = name or fresh("space")
        self.call("CreateSpace", name=name)
        return self.but(space=name)

    def agent(self, *grants, **settings):
        agent = self.but(key=Key.generate(), name=fresh("agent"))
        self.call(
            "RegisterKey",
            name=agent.name,
            public_key=agent.key.public_key,
            grants=[grant(each) if isinstance(each, str) else each for each in grants],
            **settings,
        )
        return agent

    def peer(self, key=None, **grant):
        """Adds a peer, and returns a party that calls with that instance's key."""
        peer = self.but(key=key or Key.generate(), name=fresh("peer"))
        self.call("AddPeer", peer={"name": peer.name, "public_key": peer.key.public_key, **grant})
        return peer

    def set_status(self, agent, status):
        self.call("SetKeyStatus", name=agent.name, status=f"KEY_STATUS_{status}")

    def open(self, entity_type, mode, **settings):
        policy = {"entity_type": entity_type, "guest_mode": f"GUEST_MODE_{mode}", **settings}
        self.call("SetPolicy", policy=policy)

    def limit_guests(self, **limits):
        self.call("SetGuestLimits", limits=limits)

    def audit(self):
        """The space's own entries."""
        entries, token = [], ""
        while True:
            page = self.call("ListAuditEntries", page_token=token)
            entries += [entry for entry in page.entries if not entry.all_spaces]
            if not (token := page.next_page_token):
                return entries

    def trace(self):
        """Differs once anything has been stored or set."""
        latest = self.call("ListAuditEntries", newest_first=True, page_size=1).entries[0]
        return self.position(), latest.number
