"""Calls made with bare stubs, for when the exact bytes matter or a client's retries would hide
what the server did."""

from collections.abc import Iterable, Mapping

import grpc

from neotoma.clock import IncreasingClock
from neotoma.keys import OWNER, Key, key_path
from neotoma.signing import bearer_token, instance_id_of, sign_write
from neotoma.v1.observation_pb2 import Facts, Observation
from neotoma.v1.value_pb2 import Value
from neotoma.v1.write_service_pb2 import WriteRequest
from tests.harness.server import Server

# Channels share connections by default, and with them the back-off from a server that was down.
CHANNEL_OPTIONS = (("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0))


def open_channel(server: Server) -> grpc.Channel:
    return grpc.insecure_channel(server.address, CHANNEL_OPTIONS)


def text_facts(entity_type: str, key: str, fields: Mapping[str, str]) -> Observation:
    values = {name: Value(text=text) for name, text in fields.items()}
    return Observation(entity_type=entity_type, key=key, facts=Facts(fields=values))


class Signer:
    """Signs writes and calls as the owner, or another named key, of a server that has started."""

    def __init__(self, server: Server, key: str = OWNER, lifetime_seconds: int = 3000) -> None:
        self._key = Key.load(key_path(server.data_dir, key))
        self._instance_id = instance_id_of(Key.load(server.data_dir / "instance.pem").public_key)
        self._clock = IncreasingClock()
        self.token = bearer_token(self._key, self._instance_id, lifetime_seconds=lifetime_seconds)
        self.metadata = (("authorization", f"Bearer {self.token}"),)

    def request(self, observations: Iterable[Observation], space: str = "") -> WriteRequest:
        signed = sign_write(
            self._key,
            observations,
            instance_id=self._instance_id,
            space=space or "default",
            written_at_us=self._clock.now_us(),
        )
        return WriteRequest(space=space, signed=signed)
