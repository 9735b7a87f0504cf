"""TLS, with the certificate that `neotoma-server make-certificate` makes."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from neotoma import Client, NeotomaError
from neotoma.tls import choose_tls
from neotoma_server import certificates
from tests.harness.programs import INSTALLED
from tests.harness.server import Server


def failure_of(call, *arguments):
    with pytest.raises(NeotomaError) as failure:
        call(*arguments)
    return failure.value


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("tls"), options=["--tls"])
    subprocess.run([INSTALLED / "neotoma-server", "make-certificate"], env=server.env, check=True)
    with server:
        yield server


@pytest.fixture
def certificate(secured):
    return secured.data_dir / "tls" / "certificate.pem"


def test_agents_and_guests_call_and_watch(connect, secured, certificate, entity_type, monkeypatch):
    owner = connect(secured.address, data_dir=secured.data_dir, tls_ca=certificate)
    owner.set_policy(entity_type, guests="submit_only")
    events = iter(owner.watch(types=[entity_type], timeout=20))
    monkeypatch.setenv("NEOTOMA_TLS_CA", str(certificate))
    submitted = connect(secured.address, guest=True).submit(entity_type, {"n": 1})
    assert next(events).entity_id == submitted.submission_id


def test_the_command_takes_the_certificate_from_the_environment(secured, certificate):
    environment = secured.env | {"NEOTOMA_TLS_CA": str(certificate)}
    assert b"owner" in subprocess.check_output([INSTALLED / "neotoma", "whoami"], env=environment)


def test_a_client_without_the_certificate_is_told_what_to_do(connect, secured, tmp_path):
    another = certificates.make(tmp_path, [], replace=False)
    for options, reason in (
        ({"tls_ca": another}, "TLS_FAILED"),
        ({"tls": True}, "TLS_FAILED"),
        ({}, "UNREACHABLE"),
    ):
        error = failure_of(connect(secured.address, data_dir=tmp_path, **options).info)
        assert (error.reason, "NEOTOMA_TLS_CA" in error.message) == (reason, True)


def test_a_certificate_for_another_host_is_refused(connect, tmp_path, monkeypatch):
    monkeypatch.setattr(certificates, "_LOOPBACK", [])
    certificate = certificates.make(tmp_path, ["elsewhere.example"], replace=False)
    chain, key = certificates.load(*certificates.paths_in(tmp_path))
    with ThreadPoolExecutor(1) as pool:
        impostor = grpc.server(pool)
        port = impostor.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, chain)]))
        impostor.start()
        try:
            error = failure_of(connect(f"127.0.0.1:{port}", tls_ca=certificate).info)
        finally:
            impostor.stop(None).wait()
    assert "a certificate for other host names" in error.message


@pytest.mark.one_engine
def test_tls_never_falls_back_to_cleartext(connect, shared_server, certificate):
    error = failure_of(connect(shared_server.address, tls_ca=certificate).info)
    assert "does not use TLS" in error.message


def test_only_loopback_is_cleartext_by_default(monkeypatch):
    for address in ("127.0.0.1:1", "[::1]:1", "LocalHost:1"):
        assert Client(address).tls is None
    for address in ("192.0.2.1:1", "db.example:1", "127.0.0.1.example:1"):
        assert Client(address).tls
    monkeypatch.setenv("NEOTOMA_TLS", "false")
    assert Client("db.example:1").tls is None
    assert Client("db.example:1", tls=True).tls
    monkeypatch.setenv("NEOTOMA_TLS", "maybe")
    assert "neither" in failure_of(Client, "db.example:1").message


def test_a_certificate_file_reads_as_people_save_it(connect, secured, certificate, tmp_path):
    copy = tmp_path / "copy.pem"
    assert failure_of(choose_tls, secured.address, None, copy).reason == "TLS_CA_FILE"
    copy.write_text("not a certificate")
    assert failure_of(choose_tls, secured.address, None, copy).reason == "TLS_CA_FILE"
    for encoding in ("utf-8-sig", "utf-16"):
        copy.write_text(certificate.read_text().strip(), encoding=encoding, newline="\r\n")
        assert connect(secured.address, data_dir=tmp_path, tls_ca=copy).info().instance_id
