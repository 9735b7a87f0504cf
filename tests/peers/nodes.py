"""One instance, run in this process on a real SQLite file, with a clock and faults to order."""

import asyncio
import sqlite3
from contextlib import closing
from functools import cached_property
from hashlib import sha256
from io import BytesIO

from google.protobuf.message_factory import GetMessageClass
from sqlalchemy import event

from neotoma.keys import OWNER, Key, key_path
from neotoma.v1 import peer_service_pb2 as pb
from neotoma.v1.access_pb2 import Action
from neotoma.v1.peer_pb2 import Peer
from neotoma.v1.source_service_pb2 import Source
from neotoma.v1.write_service_pb2 import WriteRequest
from neotoma_server.access import peers
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import load_settings
from neotoma_server.core.errors import Refusal
from neotoma_server.instance import Instance, open_instance
from neotoma_server.proofs import verification
from neotoma_server.read import digests, entities, graph, identifiers, listing
from neotoma_server.read.view import read
from neotoma_server.store import log
from neotoma_server.store.peers import progress
from neotoma_server.store.sqlite import Sqlite
from neotoma_server.sync.cursors import resume_under
from neotoma_server.sync.receiver import commit_batch, screen
from neotoma_server.sync.sender import next_batch
from neotoma_server.sync.sources import PeerSources
from neotoma_server.write.admission import admit
from neotoma_server.write.commit import commit_group
from neotoma_server.write.sources import store_source
from tests.model.checks import Checks
from tests.server.raw import METHODS

SPACE = "default"
_EVERY_GRANT = dict.fromkeys(Action.values()[1:], frozenset("*"))
_GRANT_FIELDS = sorted({*Peer.DESCRIPTOR.fields_by_name} - {"name", "public_key"})
_READS = {
    "GetEntity": entities.get_entity,
    "BatchGetEntities": entities.batch_get_entities,
    "ListEntities": listing.list_entities,
    "ListLinks": graph.list_links,
    "ListTimeline": graph.list_timeline,
    "LookUpEntities": identifiers.look_up_entities,
    "ListDuplicates": identifiers.list_duplicates,
}


class Crash(Exception):
    """The process dies with rows written and not committed."""


class MortalSqlite(Sqlite):
    dies_when_writing = False

    def __init__(self, path):
        super().__init__(path)
        event.listen(self.engine, "connect", self._skip_the_disk)

    @staticmethod
    def _skip_the_disk(connection, _record):
        connection.execute("PRAGMA synchronous = OFF")

    def apply(self, *args):
        super().apply(*args)
        if self.dies_when_writing:
            raise Crash


class SkewedClock:
    def __init__(self, true_time_us, skew_us):
        self._true_time_us, self.skew_us, self._last_us = true_time_us, skew_us, 0

    def now_us(self):
        self._last_us = max(self._last_us + 1, self._true_time_us() + self.skew_us)
        return self._last_us


class Node:
    """It is slow to make, so `reset` readies it for another run."""

    def __init__(self, folder, name):
        self.name, self.key = name, Key(name.encode().ljust(32))
        self.key.save(folder / "instance.pem")
        open_instance(folder, None).database.close()
        self._path = folder / "neotoma.db"
        self.database = MortalSqlite(self._path)
        owner_key = Key.load(key_path(folder, OWNER)).public_key
        self.owner = Caller(OWNER, owner_key, SPACE, _EVERY_GRANT, in_all_spaces=True)
        self._blank = self.backup()

    def __repr__(self):
        return self.name

    def reset(self, true_time_us, skew_us=0):
        self._true_time_us, self.skew_us = true_time_us, skew_us
        self.restore(self._blank)

    def restart(self):
        """Forgets all that is not in the database."""
        clock = SkewedClock(self._true_time_us, self.skew_us)
        self.instance = Instance(self.database, self.key, clock)
        self.database.dies_when_writing = False
        self._records = []
        vars(self).pop("_grants", None)

    def backup(self):
        with closing(sqlite3.connect(self._path)) as live:
            return live.serialize()

    def restore(self, backup):
        with closing(sqlite3.connect(":memory:")) as old:
            # Bytes 18 and 19 say "WAL", which a database in memory cannot open.
            old.deserialize(backup[:18] + b"\1\1" + backup[20:])
            with closing(sqlite3.connect(self._path)) as live:
                live.execute("PRAGMA synchronous = OFF")
                old.backup(live)
        self.restart()

    def write(self, name, key, signed):
        """The reply, or the refusal."""
        caller = Caller(name, key.public_key, SPACE, _EVERY_GRANT)
        try:
            submission = admit(self.instance, caller, WriteRequest(signed=signed))
            return commit_group(self.instance, SPACE, [submission]).result[0]
        except Refusal as refusal:
            return refusal

    def upload(self, content, name):
        source = Source(source_id=sha256(content).hexdigest(), size_bytes=len(content), name=name)
        store_source(self.instance, SPACE, source, BytesIO(content))
        return source.source_id

    def add_peer(self, other, **grant):
        peer = Peer(name=other.name, public_key=other.key.public_key, **grant)
        self._change(peers.add_peer, pb.AddPeerRequest(peer=peer))

    def update_peer(self, other, **grant):
        """What the grant leaves out goes back to its default."""
        peer, mask = Peer(name=other.name, **grant), {"paths": _GRANT_FIELDS}
        self._change(peers.update_peer, pb.UpdatePeerRequest(peer=peer, update_mask=mask))

    def remove_peer(self, other):
        self._change(peers.remove_peer, pb.RemovePeerRequest(name=other.name))

    def _change(self, change, request):
        change(self.instance, self.owner, request)
        vars(self).pop("_grants", None)

    @cached_property
    def _grants(self):
        with self.database.reading() as connection:
            return load_settings(connection).peers

    def grant(self, other):
        return self._grants[SPACE, other.name]

    def resume(self, sender):
        grant = self.grant(sender)
        with self.database.reading() as connection:
            return resume_under(grant, progress(connection, SPACE, grant.peer_id).resume)

    def next_batch(self, receiver, resume):
        return next_batch(self.instance, SPACE, self.grant(receiver), resume)

    def take(self, sender, batch):
        grant = self.grant(sender)
        screened = screen(SPACE, grant, batch)
        return commit_batch(self.instance, SPACE, grant, screened).result

    def pull(self, sender):
        """Catches up with the sender, and returns the batches that moved the cursor."""
        batches, resume = [], self.resume(sender)
        for _ in range(1000):
            batch = sender.next_batch(self, resume)
            if not batch.writes and batch.end == resume.at and not _starts_again(batch):
                assert not batch.remaining, f"{sender} cannot get past {resume.at.position}."
                return batches
            batches.append(batch)
            resume = self.take(sender, batch).resume
        raise AssertionError(f"{self} never catches up with {sender}.")

    def pull_sources(self, sender):
        ours = PeerSources(self.instance, SPACE, self.grant(sender))
        theirs = PeerSources(sender.instance, SPACE, sender.grant(self))

        async def fetch(source_id):
            source = await theirs.described(source_id)
            await ours.take(source, theirs.pieces(source))

        for source_id in theirs.available(ours.wanted("")):
            asyncio.run(fetch(source_id))

    def records(self):
        """The log, without what is erased."""
        after = self._records[-1].position if self._records else 0
        with self.database.reading() as connection:
            news = list(log.records(connection, SPACE, after=after))
            if any(record.observation.HasField("erase") for record in news):
                self._records, news = [], list(log.records(connection, SPACE))
        self._records += news
        return list(self._records)

    def observation_ids(self):
        return {record.observation_id for record in self.records()}

    def read(self, answer, request):
        return read(self.instance, self.owner, answer, request)

    def verify(self):
        *_, report = verification.verify(self.instance, SPACE)
        assert not report.HasField("damage"), f"{self}: {report.damage}"

    def digest(self, *entity_types):
        request = pb.GetDigestRequest(entity_types=entity_types)
        return self.read(lambda *args: list(digests.get_digest(*args)), request)[-1].digest


def _starts_again(batch):
    return batch.rolled_back or batch.sender_scope != batch.answers.sender_scope


class NodeChecks(Checks):
    """The model's checks, on a node instead of a server."""

    def __init__(self, node, random):
        super().__init__(None, random)
        self._node = node

    def call(self, name, request=None, **fields):
        sent = GetMessageClass(METHODS[name].input_type)(**fields)
        if request is not None:
            sent.MergeFrom(request)
        return self._node.read(_READS[name], sent)
