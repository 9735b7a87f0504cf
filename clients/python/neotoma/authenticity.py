"""Checks that a write is what its writer signed and its origin accepted.

It needs nothing but the write, so peers, archives and auditors all use it.
"""

from hashlib import sha256
from typing import TypeVar

from google.protobuf.message import DecodeError

from neotoma.keys import is_signed_by
from neotoma.signing import FORMAT_VERSION, RECEIPT_TAG, WRITE_TAG, instance_id_of
from neotoma.v1.write_pb2 import TIER_SIGNED, AcceptedWrite, Receipt, WriteHeader

_Parsed = TypeVar("_Parsed", Receipt, WriteHeader)


class NotAuthentic(Exception):
    """The write is forged, altered or damaged. The message says which part."""


class NewerFormat(Exception):
    """The write is in a format that this version cannot interpret."""


def checked_receipt(accepted: AcceptedWrite) -> Receipt:
    """Anybody can make an origin's key, so whether to trust this one is the caller's question."""
    signed = accepted.receipt
    receipt = _parsed(Receipt, signed.receipt, "receipt")
    if not is_signed_by(receipt.origin_key, RECEIPT_TAG + signed.receipt, signed.signature):
        raise NotAuthentic("The receipt does not match its origin's signature.")
    return receipt


def checked_header(accepted: AcceptedWrite, receipt: Receipt) -> WriteHeader:
    signed = accepted.write
    signing_input = WRITE_TAG + signed.header
    # First, so that an altered header cannot pass for a newer one.
    if sha256(signing_input).digest() != receipt.write_id:
        raise NotAuthentic("The header is not the one that the receipt names.")
    header = _parsed(WriteHeader, signed.header, "header")
    if header.format_version > FORMAT_VERSION:
        raise NewerFormat(
            f"A write has the format version {header.format_version}, and this version of "
            f"Neotoma knows {FORMAT_VERSION}. Upgrade it."
        )
    if header.instance_id != instance_id_of(receipt.origin_key):
        raise NotAuthentic("The write was made for another instance than its origin.")
    if receipt.tier == TIER_SIGNED:
        if not is_signed_by(header.writer_key, signing_input, signed.signature):
            raise NotAuthentic("The header does not match its writer's signature.")
    elif signed.signature:
        raise NotAuthentic("The write has a signature that its receipt does not vouch for.")
    if not len(header.observation_hashes) == len(receipt.resolutions) == len(signed.observations):
        raise NotAuthentic("The header, the receipt and the write differ in length.")
    return header


def check_body(header: WriteHeader, index: int, body: bytes) -> None:
    if sha256(body).digest() != header.observation_hashes[index]:
        raise NotAuthentic("An observation does not match its hash in the header.")


def _parsed(message_type: type[_Parsed], encoded: bytes, name: str) -> _Parsed:
    try:
        return message_type.FromString(encoded)
    except DecodeError:
        raise NotAuthentic(f"The {name} cannot be decoded.") from None
