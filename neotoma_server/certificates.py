"""TLS certificates: loading the operator's, and making one for a private deployment."""

import ipaddress
import os
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from neotoma_server.core.errors import StartupError

_LOOPBACK = ["localhost", "127.0.0.1", "::1"]
# The longest that Apple's systems accept from a private certificate.
_LIFETIME = timedelta(days=824)
_PEM = serialization.Encoding.PEM
_HOST_NAME = re.compile(r"(\*\.)?[A-Za-z0-9_.-]+")


def paths_in(data_dir: Path) -> tuple[Path, Path]:
    return data_dir / "tls" / "certificate.pem", data_dir / "tls" / "key.pem"


def load(certificate_path: Path | None, key_path: Path | None) -> tuple[bytes, bytes] | None:
    """Checked here, since gRPC would say only that it could not bind."""
    if not (certificate_path or key_path):
        return None
    if not (certificate_path and key_path):
        raise StartupError("--tls-cert and --tls-key go together.")
    try:
        chain, key = certificate_path.read_bytes(), key_path.read_bytes()
        certificate = x509.load_pem_x509_certificate(chain)
        public_key = serialization.load_pem_private_key(key, password=None).public_key()
    except OSError as error:
        raise StartupError(
            f"Cannot read {error.filename} ({error.strerror}); "
            "`neotoma-server make-certificate` makes a certificate."
        ) from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise StartupError(
            f"{certificate_path} and {key_path} must be a PEM certificate and its unencrypted key."
        ) from None
    if certificate.public_key() != public_key:
        raise StartupError(f"{key_path} is not the key of the certificate {certificate_path}.")
    if certificate.not_valid_after_utc < datetime.now(UTC):
        raise StartupError(f"The certificate {certificate_path} has expired.")
    return chain, key


def hash_of(chain: bytes) -> bytes:
    return x509.load_pem_x509_certificate(chain).fingerprint(hashes.SHA256())


def make(data_dir: Path, hosts: list[str], replace: bool) -> Path:
    certificate_path, key_path = paths_in(data_dir)
    if certificate_path.exists() and not replace:
        raise StartupError(f"{certificate_path} exists, and clients may trust it; pass --replace.")
    # P-256, because gRPC's TLS library does not offer Ed25519.
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Neotoma {os.urandom(4).hex()}")])
    start = datetime.now(UTC) - timedelta(days=1)
    names = [_alternative_name(host) for host in dict.fromkeys(hosts + _LOOPBACK)]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        # Trusting it must not mean trusting it to vouch for other hosts.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        key_path.parent.mkdir(mode=0o700, exist_ok=True)
        key_path.unlink(missing_ok=True)
        key_path.touch(mode=0o600)
        key_path.write_bytes(pem)
        certificate_path.write_bytes(certificate.public_bytes(_PEM))
    except OSError as error:
        raise StartupError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return certificate_path


def _alternative_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    with suppress(UnicodeError):
        if _HOST_NAME.fullmatch(name := host.encode("idna").decode()):
            return x509.DNSName(name)
    raise StartupError(f"{host!r} is not a host name or an IP address; leave out any port.")
