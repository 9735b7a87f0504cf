"""Files whose signatures hold, but which no sound instance would make."""

import io

import pytest

from neotoma import NeotomaError, check_archive, check_evidence
from tests.fuzz.forging import archive_and_evidence
from tests.harness.wire import text_facts
from tests.peers.mock_peer import Origin
from tests.proofs.part_files import file_of

ORIGIN = Origin("default")


def parts_with(**changes):
    return archive_and_evidence(ORIGIN, ORIGIN.accept(text_facts("memo", "a", {}), **changes))


def test_a_receipt_from_beyond_the_year_9999():
    archive, evidence = parts_with(receipt={"accepted_at": {"seconds": 2**62}})
    for check, parts in [(check_archive, archive), (check_evidence, evidence)]:
        with pytest.raises(NeotomaError, match="Position 1: A time is outside the years"):
            check(io.BytesIO(file_of(parts)), ORIGIN.key.public_key)


def test_a_repeated_write_is_refused_at_once():
    """Repeats take no room in the file, and each would be held in memory until its end."""
    _, (checkpoint, write, _) = parts_with()
    with pytest.raises(NeotomaError, match="added, moved or left out"):
        check_evidence(io.BytesIO(file_of([checkpoint, write, write])), ORIGIN.key.public_key)
