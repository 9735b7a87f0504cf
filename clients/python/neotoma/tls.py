"""Whether a connection uses TLS, and whom it trusts."""

import codecs
import ipaddress
import os
from dataclasses import dataclass, field
from pathlib import Path

from neotoma.errors import excerpt, invalid
from neotoma.schemas import checked_flag

_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


@dataclass(frozen=True, slots=True)
class Tls:
    # PEM. None means the public authorities.
    trusted_certificates: bytes | None = field(repr=False)


def choose_tls(address: str, wanted: bool | None, ca_file: str | Path | None) -> Tls | None:
    """None means cleartext. Arguments go before the environment."""
    if wanted is not None:
        if not checked_flag(wanted, "tls") and ca_file:
            raise invalid("tls_ca", "It has no use with TLS turned off.")
    elif not ca_file:
        wanted = _switch_in_environment()
    ca_file = ca_file or os.environ.get("NEOTOMA_TLS_CA")
    if wanted is None:
        wanted = bool(ca_file) or not is_loopback(address)
    if not wanted:
        return None
    return Tls(certificates_in(Path(ca_file).expanduser()) if ca_file else None)


def _switch_in_environment() -> bool | None:
    text = os.environ.get("NEOTOMA_TLS", "")
    if text and text.lower() not in _SWITCHES:
        raise invalid("NEOTOMA_TLS", f"{excerpt(text)} is neither true nor false.")
    return _SWITCHES.get(text.lower())


def is_loopback(address: str) -> bool:
    """By its spelling alone: what a name resolves to can change before the connection is made."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def certificates_in(path: Path) -> bytes:
    """Checked here, since gRPC would say only that it could not connect."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    try:
        saved = path.read_bytes()
        if saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # As PowerShell saves it.
            saved = saved.decode("utf-16").encode()
        certificates = x509.load_pem_x509_certificates(saved)
    except OSError as error:
        raise invalid("tls_ca", f"Cannot read {path}: {error.strerror}.", "TLS_CA_FILE") from None
    except ValueError:
        raise invalid("tls_ca", f"{path} holds no PEM certificate.", "TLS_CA_FILE") from None
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)
