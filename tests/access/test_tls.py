"""Tokens cross a network only under TLS, unless the operator says otherwise."""

import socket
import stat
from datetime import UTC, datetime
from unittest.mock import Mock

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from typer.testing import CliRunner

from neotoma_server import certificates
from neotoma_server.core.errors import StartupError
from neotoma_server.main import app
from tests.access.parties import Admin
from tests.harness.server import Server
from tests.harness.wire import CHANNEL_OPTIONS, open_channel


def run(data_dir, *arguments):
    return CliRunner().invoke(app, [*arguments, "--data-dir", str(data_dir)])


def test_a_server_with_a_made_certificate_speaks_only_to_those_who_trust_it(tmp_path):
    server = Server(tmp_path, options=["--tls"])
    assert run(server.data_dir, "make-certificate", "db.internal").exit_code == 0
    certificate, key = certificates.paths_in(server.data_dir)
    assert stat.S_IMODE(key.stat().st_mode) == 0o600

    def secure(trusted, name="127.0.0.1"):
        credentials = grpc.ssl_channel_credentials(trusted.read_bytes())
        options = (*CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", name))
        return grpc.secure_channel(server.address, credentials, options)

    with server:
        for channel in (secure(certificate), secure(certificate, "db.internal")):
            with channel:
                assert Admin.owner_of(server, channel).call("WhoAmI").agent.name == "owner"
        other = certificates.make(tmp_path / "other", [], replace=False)
        for channel in (open_channel(server), secure(other), secure(certificate, "db.other")):
            with channel, pytest.raises(grpc.RpcError) as caught:
                channel.unary_unary("/neotoma.v1.InstanceService/GetInfo")(b"", timeout=60)
            assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
        assert "NEOTOMA_TLS_CA" in server.output_text()


@pytest.mark.parametrize(
    ("listen", "is_loopback"),
    [
        ("127.0.0.1:0", True),
        ("[::1]:0", True),
        ("0.0.0.0:0", False),
        ("[::]:0", False),
        ("192.0.2.1:0", False),
    ],
)
def test_cleartext_is_refused_beyond_loopback(tmp_path, monkeypatch, listen, is_loopback):
    # No socket is opened: the command stops where it would begin to serve.
    accepted = RuntimeError()
    monkeypatch.setattr(socket, "create_server", Mock())
    monkeypatch.setattr("neotoma_server.server.run", Mock(side_effect=accepted))
    monkeypatch.setattr("neotoma_server.monitoring.configure_logging", Mock())
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    certificates.make(tmp_path, [], replace=False)

    error = run(tmp_path, "serve", "--listen", listen).exception
    assert error is accepted if is_loopback else "in the clear" in str(error)
    for option in ("--tls", "--allow-cleartext"):
        assert run(tmp_path, "serve", "--listen", listen, option).exception is accepted


def test_a_certificate_names_its_hosts_and_vouches_for_no_others(tmp_path):
    path = certificates.make(tmp_path, ["bücher.example", "192.0.2.1", "[2001:db8::1]"], False)
    made = path.read_bytes()
    extension = x509.load_pem_x509_certificate(made).extensions.get_extension_for_class
    names = {str(name.value) for name in extension(x509.SubjectAlternativeName).value}
    assert names >= {"xn--bcher-kva.example", "192.0.2.1", "2001:db8::1", "localhost"}
    assert not extension(x509.BasicConstraints).value.ca

    with pytest.raises(StartupError, match="--replace"):
        certificates.make(tmp_path, [], replace=False)
    for host in ("db.internal:7411", "https://db.internal", ""):
        with pytest.raises(StartupError, match="not a host name"):
            certificates.make(tmp_path, [host], replace=True)
    assert path.read_bytes() == made
    assert certificates.make(tmp_path, [], replace=True).read_bytes() != made


def expire(certificate_path, key_path):
    key = load_pem_private_key(key_path.read_bytes(), password=None)
    name = x509.load_pem_x509_certificate(certificate_path.read_bytes()).subject
    start, end = datetime(2020, 1, 1, tzinfo=UTC), datetime(2021, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
    certificate_path.write_bytes(builder.sign(key, SHA256()).public_bytes(Encoding.PEM))


def test_files_that_cannot_serve_are_refused_in_plain_words(tmp_path):
    certificates.make(tmp_path, [], replace=False)
    certificates.make(tmp_path / "old", [], replace=False)
    certificate, key = certificates.paths_in(tmp_path)
    expired, other_key = certificates.paths_in(tmp_path / "old")
    expire(expired, other_key)
    for paths, words in [
        ((certificate, None), "go together"),
        ((tmp_path / "absent.pem", key), "Cannot read"),
        ((key, certificate), "must be a PEM certificate"),
        ((certificate, other_key), "is not the key of"),
        ((expired, other_key), "has expired"),
    ]:
        with pytest.raises(StartupError, match=words):
            certificates.load(*paths)
