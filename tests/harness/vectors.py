"""Reads the golden vectors in tests/vectors."""

import functools
import json
from typing import Any

import pytest

from neotoma.keys import Key
from neotoma.v1.write_pb2 import SignedWrite
from tests.harness.programs import ROOT


@functools.cache
def load(file: str) -> Any:
    return json.loads((ROOT / f"tests/vectors/{file}.json").read_text(encoding="utf-8"))


def vectors(file: str, *sections: str, having: str = "") -> pytest.MarkDecorator:
    """Run a test once for each `case` in these sections."""
    cases = [case for section in sections for case in load(file)[section]]
    cases = [case for case in cases if not having or having in case]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.get("name"))


def key_named(name: str) -> Key:
    [seed] = [key["seed"] for key in load("keys")["keys"] if key["name"] == name]
    return Key(bytes.fromhex(seed))


def signed_write(case: Any) -> SignedWrite:
    return SignedWrite(
        header=bytes.fromhex(case["header"]),
        observations=map(bytes.fromhex, case["observations"]),
        signature=bytes.fromhex(case["signature"]),
    )
