"""An instance that is made up, so that it can say what a real one would not."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha256

import grpc

from neotoma._protocol.signing import NEWEST_FORMAT_VERSION
from neotoma.keys import Key
from neotoma.signing import RECEIPT_TAG, WRITE_TAG, instance_id_of, salted
from neotoma.v1 import replication_service_pb2 as pb
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.replication_service_pb2_grpc import (
    ReplicationServiceServicer,
    ReplicationServiceStub,
    add_ReplicationServiceServicer_to_server,
)
from neotoma.v1.source_service_pb2 import Source
from neotoma.v1.write_pb2 import TIER_SIGNED, AcceptedWrite, Receipt, WriteHeader
from neotoma_server.core.identity import entity_id_by_key
from tests.harness.ports import LOOPBACK
from tests.harness.wire import CHANNEL_OPTIONS

NEWER_FORMAT = NEWEST_FORMAT_VERSION + 1


class Origin:
    """Accepts anything."""

    def __init__(self, space):
        self.key, self.writer, self.space = Key.generate(), Key.generate(), space
        self.instance_id = instance_id_of(self.key.public_key)

    def accept(self, *observations, receipt=None, extra=None, **header):
        """An observation may be bytes. `receipt` and `header` replace fields before the signing.

        `extra` maps "header" or "receipt" to bytes that are appended to it.
        """
        extra = extra or {}
        bodies = [o if isinstance(o, bytes) else salted([o])[0] for o in observations]
        now = {"seconds": int(time.time())}
        usual_header = {
            "format_version": 1,
            "instance_id": self.instance_id,
            "space": self.space,
            "writer_key": self.writer.public_key,
            "written_at": now,
            "observation_hashes": [sha256(body).digest() for body in bodies],
        }
        header = WriteHeader(**usual_header | header).SerializeToString() + extra.get("header", b"")
        usual_receipt = {
            "origin_key": self.key.public_key,
            "write_id": sha256(WRITE_TAG + header).digest(),
            "accepted_at": now,
            "tier": TIER_SIGNED,
            "writer_name": "ada",
            "resolutions": list(map(_resolution_of, observations)),
        }
        receipt = Receipt(**usual_receipt | (receipt or {})).SerializeToString()
        receipt += extra.get("receipt", b"")
        signature = self.writer.sign(WRITE_TAG + header)
        return AcceptedWrite(
            write={"header": header, "observations": bodies, "signature": signature},
            receipt={"receipt": receipt, "signature": self.key.sign(RECEIPT_TAG + receipt)},
        )


def _resolution_of(observation):
    if not isinstance(observation, Observation):
        return {"entity_id": entity_id_by_key("firm", "a")}
    by_key = observation.key and entity_id_by_key(observation.entity_type, observation.key)
    return {
        "entity_id": observation.entity_id or by_key,
        "to_entity_id": observation.link.to_entity_id or observation.unlink.to_entity_id,
    }


class MockPeer(Origin, ReplicationServiceServicer):
    """Has a log in which each write takes one position, and takes nothing from anybody."""

    def __init__(self, space):
        super().__init__(space)
        self.log = []
        # By ID: what it gives out as that source's content. None fails the call.
        self.sources = {}
        # It refuses each that it is sent.
        self.wanted_sources, self.refused_sources = [], []
        self.certificate_hash = b""
        # Each call but Greet has a token.
        self.heard_a_token = False

    def batch_for(self, resume):
        return pb.Batch(
            answers=resume,
            writes=self.log[resume.at.position :],
            end={"position": len(self.log)},
            offers_sources=True,
        )

    @contextmanager
    def serving(self, certificate=None):
        """Gives the address. The certificate is a PEM pair of chain and key."""
        with ThreadPoolExecutor(4) as threads:
            server = grpc.server(threads)
            add_ReplicationServiceServicer_to_server(self, server)
            if certificate:
                credentials = grpc.ssl_server_credentials([certificate[::-1]])
                port = server.add_secure_port(f"{LOOPBACK}:0", credentials)
            else:
                port = server.add_insecure_port(f"{LOOPBACK}:0")
            server.start()
            try:
                yield f"{LOOPBACK}:{port}"
            finally:
                server.stop(None).wait()

    def Greet(self, request, _context):
        signed = b"neotoma.greeting.v1\n" + request.nonce + self.certificate_hash
        return pb.GreetResponse(
            public_key=self.key.public_key,
            certificate_hash=self.certificate_hash,
            signature=self.key.sign(signed),
            clock={"seconds": int(time.time())},
        )

    def Report(self, _request, _context):
        self.heard_a_token = True
        return pb.ReportResponse(standing={"sends": True, "position": len(self.log)})

    def Replicate(self, request, context):
        yield pb.ReplicateResponse(batch=self.batch_for(request.resume))
        while not request.once and context.is_active():
            time.sleep(0.02)

    def MatchSources(self, request, _context):
        available = self.sources.keys() & set(request.wanted)
        return pb.MatchSourcesResponse(available=available, wanted=self.wanted_sources)

    def FetchSource(self, request, context):
        if self.sources[request.source_id] is None:
            context.abort(grpc.StatusCode.NOT_FOUND, "It has gone.")
        yield pb.FetchSourceResponse(source=Source(source_id=request.source_id))
        yield pb.FetchSourceResponse(content=self.sources[request.source_id])

    def SendSource(self, requests, context):
        first, *_ = requests
        self.refused_sources.append(first.source.source_id)
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "It is damaged.")


class Relay(MockPeer):
    """Passes greetings on to a real server. Given a `certificate_hash`, it puts that in them."""

    def __init__(self, address, certificate):
        super().__init__("")
        credentials = grpc.ssl_channel_credentials(certificate)
        self._channel = grpc.secure_channel(address, credentials, CHANNEL_OPTIONS)

    def close(self):
        self._channel.close()

    def Greet(self, request, _context):
        greeting = ReplicationServiceStub(self._channel).Greet(request, timeout=60)
        greeting.certificate_hash = self.certificate_hash or greeting.certificate_hash
        return greeting
