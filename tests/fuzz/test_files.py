"""What the client parses by itself: archives, evidence files and `--where`. A child does it."""

import gzip
import io
import multiprocessing

import pytest

from tests.fuzz import parsing
from tests.fuzz.forging import archive_and_evidence, odd_write
from tests.harness.limits import cap_memory, needs_prlimit
from tests.peers.mock_peer import Origin
from tests.proofs.part_files import file_of, parts_of

pytestmark = needs_prlimit

CASES = 100
CONDITIONS = [
    *("total>=20", "total = 1.5e3", "tags contains vip", "status in open,paid", "due missing"),
    *("due<2026-05-01", "at>2026-05-01T09:30+02:00", 'tags :in ["a", 1]', "n:=5", "n!=true"),
    *("n>2026-05-01 09:30", "n in [1, 2.5]", 'n:={"a": [null]}', "firm=firm_" + "0" * 32),
]


@pytest.fixture(scope="module")
def parse():
    """Gives the result, or None after a clean refusal."""
    with multiprocessing.get_context("spawn").Pool(1) as child:
        cap_memory(child.apply(parsing.process_id), spare_mib=256)

        def in_child(parser, *arguments):
            return child.apply_async(parsing.result_of, (parser, *arguments)).get(timeout=60)

        yield in_child


def damaged(content, random, mutate):
    line, _, packed = content.partition(b"\n")
    parts = parts_of(content)
    index = random.randrange(len(parts))
    match random.choice(["file", "frames", "order", "part", "part", "part"]):
        case "file":
            return mutate.of_bytes(content)
        case "frames":
            return line + b"\n" + gzip.compress(mutate.of_bytes(gzip.decompress(packed)), 1)
        case "order":
            parts[index : index + 1] = random.choices(parts, k=random.randrange(3))
        case "part":
            parts[index] = mutate.of_message(parts[index])
    return file_of(parts)


@pytest.mark.parametrize("parser", [parsing.archive, parsing.evidence])
def test_a_damaged_file_is_refused_or_says_the_same(
    unchanging_target, parse, parser, random, mutate
):
    client, file = unchanging_target.client, io.BytesIO()
    if parser is parsing.archive:
        client.export_archive(file)
    else:
        client.evidence(unchanging_target.cast.ada, to=file)
    key = client.info().public_key
    assert (sound := parse(parser, file.getvalue(), key))
    for _ in range(CASES // 4):
        assert parse(parser, damaged(file.getvalue(), random, mutate), key) in (None, sound)


def test_odd_files_that_their_maker_has_signed(unchanging_target, parse, random, mutate):
    origin, samples, outcomes = Origin("default"), unchanging_target.observations(), set()

    def encoded(message):
        return mutate.encoded(message) if random.random() < 0.2 else message.SerializeToString()

    for _ in range(CASES):
        write = odd_write(origin, random.choice(samples), random, mutate)
        files = map(file_of, archive_and_evidence(origin, write, encoded))
        for parser, file in zip((parsing.archive, parsing.evidence), files, strict=True):
            outcomes.add((parser, parse(parser, file, origin.key.public_key) is None))
    assert len(outcomes) == 4


def test_conditions(parse, random, mutate):
    outcomes = {
        parse(parsing.condition, mutate.of_text(random.choice(CONDITIONS))) is None
        for _ in range(CASES * 6)
    }
    assert outcomes == {True, False}
