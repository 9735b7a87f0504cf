"""A connection to a peer's address, on which the peer has proved its key.

The side that dials sends a nonce, and the other signs it together with the hash of its own TLS
certificate. Somebody in between can pass that greeting on, but not under a certificate of their
own. So peers need each other's keys and no certificate authority.
"""

import asyncio
import ipaddress
import os
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import sha256

import grpc
from cryptography import x509

from neotoma._protocol.channels import CHANNEL_OPTIONS, error_from
from neotoma._protocol.keys import is_signed_by
from neotoma._protocol.signing import bearer_token
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.peer_pb2 import PEER_TRANSPORT_AUTHORITIES, PEER_TRANSPORT_CLEARTEXT, Peer
from neotoma.v1.replication_service_pb2 import GreetRequest, GreetResponse
from neotoma.v1.replication_service_pb2_grpc import ReplicationServiceStub
from neotoma_server.core.errors import Refusal
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.limits import DEFAULT_TOKEN_LIFETIME_SECONDS, MAX_REQUEST_BYTES
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance

CALL_SECONDS = 60

_CONNECT_SECONDS = 10
_NONCE_BYTES = 32
_GREETING_TAG = b"neotoma.greeting.v1\n"
_OPTIONS = (*CHANNEL_OPTIONS, ("grpc.max_receive_message_length", MAX_REQUEST_BYTES))
# What the other side says of this instance, in its own terms.
_KEPT_REASONS = ("TOKEN_EXPIRED", "SETTINGS_CHANGED", "UNKNOWN_FORMAT")


def greet(instance: Instance, nonce: bytes, certificate_hash: bytes) -> GreetResponse:
    """The answer of the side that is dialled."""
    if len(nonce) != _NONCE_BYTES:
        message = f"The nonce is {_NONCE_BYTES} random bytes."
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
    return GreetResponse(
        public_key=instance.key.public_key,
        certificate_hash=certificate_hash,
        signature=instance.key.sign(_GREETING_TAG + nonce + certificate_hash),
        clock=timestamp(instance.clock.now_us()),
    )


def _is_from(greeting: GreetResponse, public_key: bytes, nonce: bytes) -> bool:
    signed = _GREETING_TAG + nonce + greeting.certificate_hash
    return is_signed_by(public_key, signed, greeting.signature)


class Line:
    """The peer's RPCs, and this instance's proof of its own key."""

    def __init__(self, channel: grpc.aio.Channel, instance: Instance, grant: PeerGrant) -> None:
        self.stub = ReplicationServiceStub(channel)
        self._instance = instance
        self._grant = grant
        self._clock_lead_seconds = 0
        self._token = ""
        self._renew_at = 0.0

    async def greet(self) -> bytes:
        """Returns the hash of the certificate that the peer vouches for."""
        peer, nonce = self._grant.peer, os.urandom(_NONCE_BYTES)
        answer = await self.stub.Greet(GreetRequest(nonce=nonce), timeout=_CONNECT_SECONDS)
        if not _is_from(answer, peer.public_key, nonce):
            raise Refusal(
                reasons.ERROR_REASON_PEER_WRONG_KEY,
                f"The instance at {peer.address} does not hold the key of the peer {peer.name}. "
                f"It gives its key as {answer.public_key[:32].hex()}.",
            )
        self._clock_lead_seconds = answer.clock.seconds - int(time.time())
        return bytes(answer.certificate_hash)

    @property
    def metadata(self) -> tuple[tuple[str, str]]:
        if time.time() >= self._renew_at:
            lifetime_seconds = DEFAULT_TOKEN_LIFETIME_SECONDS + self._clock_lead_seconds
            self._token = bearer_token(self._instance.key, self._grant.peer_id, lifetime_seconds)
            self._renew_at = time.time() + DEFAULT_TOKEN_LIFETIME_SECONDS / 2
        return (("authorization", f"Bearer {self._token}"),)


@asynccontextmanager
async def dialled(instance: Instance, grant: PeerGrant) -> AsyncIterator[Line]:
    """A call that fails within the block becomes a `Refusal` that says why."""
    peer = grant.peer
    if peer.paused:
        raise Refusal(reasons.ERROR_REASON_PEER_PAUSED, f"The peer {peer.name} is paused.")
    if not peer.address:
        raise _failed(f"The peer {peer.name} has no address, so it is the side that must dial.")
    channel, certificate_hash = await _channel_to(peer)
    try:
        line = Line(channel, instance, grant)
        if certificate_hash not in (await line.greet(), None):
            raise Refusal(
                reasons.ERROR_REASON_PEER_WRONG_KEY,
                f"Something at {peer.address} stands between this instance and {peer.name}: its "
                "TLS certificate is not the peer's own. If it is a proxy of yours, use the "
                "transport `authorities`.",
            )
        yield line
    except grpc.aio.AioRpcError as failure:
        raise _refusal_for(failure, peer) from None
    finally:
        await channel.close(None)


async def _channel_to(peer: Peer) -> tuple[grpc.aio.Channel, bytes | None]:
    """Also the hash of the certificate that the peer must vouch for, if it must."""
    # Without a scheme, gRPC would read a host named "unix" as a socket's path.
    target = f"dns:///{peer.address}"
    if peer.transport == PEER_TRANSPORT_CLEARTEXT:
        return grpc.aio.insecure_channel(target, _OPTIONS), None
    if peer.transport == PEER_TRANSPORT_AUTHORITIES:
        authorities = grpc.ssl_channel_credentials(peer.tls_authorities.encode() or None)
        return grpc.aio.secure_channel(target, authorities, _OPTIONS), None
    certificate = await _certificate_at(peer)
    if certificate is None:
        return grpc.aio.insecure_channel(target, _OPTIONS), b""
    # The key says who this is, so the certificate may be for any of the peer's names.
    options = (*_OPTIONS, ("grpc.ssl_target_name_override", _a_name_in(certificate, peer)))
    only_this = grpc.ssl_channel_credentials(ssl.DER_cert_to_PEM_cert(certificate).encode())
    return grpc.aio.secure_channel(target, only_this, options), sha256(certificate).digest()


async def _certificate_at(peer: Peer) -> bytes | None:
    """As DER, and not trusted yet. None for a server on loopback that speaks no TLS."""
    host, _, port = peer.address.rpartition(":")
    host = host.strip("[]")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, writer = await asyncio.open_connection(host, int(port), ssl=context)
    except (ssl.SSLError, ConnectionResetError):
        if _is_loopback(host):
            return None
        raise _failed(
            f"The server at {peer.address} does not speak TLS. Start it with --tls or, on a "
            "private network, use the transport `cleartext`."
        ) from None
    except OSError:
        raise _failed(f"Nothing answers at {peer.address}.") from None
    certificate: bytes = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.transport.abort()
    return certificate


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _a_name_in(certificate: bytes, peer: Peer) -> str:
    try:
        extensions = x509.load_der_x509_certificate(certificate).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound):
        return peer.address
    hosts = [host.replace("*", "peer") for host in names.get_values_for_type(x509.DNSName)]
    return next(iter(hosts), peer.address)


def _refusal_for(failure: grpc.aio.AioRpcError, peer: Peer) -> Refusal:
    error = error_from(failure, peer.address)
    if error.reason == "UNREACHABLE":
        return _failed(f"The connection to {peer.address} failed, or was lost.")
    # Its words go into a status that is stored and shown.
    said = "".join(filter(str.isprintable, str(error)[:300]))
    message = f"The peer {peer.name} says: {said}"
    if error.reason in _KEPT_REASONS:
        return Refusal(reasons.ErrorReason.Value(f"ERROR_REASON_{error.reason}"), message)
    return _failed(message)


def _failed(message: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_LINK_FAILED, message)
