"""Evidence is checked with only the file and the instance's public key."""

import io

import pytest
from google.protobuf.message import DecodeError

from neotoma import Key, NeotomaError, check_evidence, facts
from tests.proofs.owners import *  # noqa: F403
from tests.proofs.part_files import file_of, flipped, parts_of


def tell_story(client):
    """Returns the entity, and the positions of what bears on its total."""
    first = client.write(
        [facts("bill", {"total": 5}, key="a"), facts("bill", {"total": "unrelated"}, key="b")]
    ).results[0]
    client.store("bill", {"memo": "rent"}, key="a")
    mistake = client.store("bill", {"total": 70}, key="a").results[0]
    client.retract(mistake.observation_id)
    client.correct(first.entity_id, {"total": 7})
    return first.entity_id, [1, 4, 5, 6]


def test_evidence_holds_what_bears_on_the_field_and_nothing_else(join, tmp_path):
    client, file = join(), tmp_path / "total"
    entity_id, positions = tell_story(client)
    written = client.evidence(entity_id, "total", to=file)
    found = check_evidence(file, client.info().public_key)
    assert found == written
    assert [entry.position for entry in found.observations] == positions
    winner = client.get(entity_id).provenance["total"]
    assert found.winning_observation_id == winner.observation_id
    assert found.observations[-1].provenance == winner
    encoded = b"".join(part.SerializeToString() for part in parts_of(file.read_bytes()))
    assert b"total" in encoded
    assert b"unrelated" not in encoded
    assert b"rent" not in encoded
    whole = client.evidence(entity_id, to=io.BytesIO())
    assert [entry.position for entry in whole.observations] == [1, 3, 4, 5, 6]


@pytest.mark.one_engine
def test_the_command_checks_it_without_a_server(owner, cli, tmp_path, monkeypatch):
    entity_id, _ = tell_story(owner)
    file, key = tmp_path / "total", owner.info().public_key.hex()
    assert key in cli.text("evidence", entity_id, "total", "-o", file)
    assert "FILE_EXISTS" in cli.error("evidence", entity_id, "-o", file)
    assert "FIELD_NOT_FOUND" in cli.error("evidence", entity_id, "due", "-o", tmp_path / "due")
    monkeypatch.setenv("NEOTOMA_ADDRESS", "no address")
    monkeypatch.setenv("NEOTOMA_DATA_DIR", str(tmp_path / "data"))
    words = cli.text("check", file, "--public-key", key)
    assert f"Position 6: correction on {entity_id}  total=7\n" in words
    assert "The claim at position 6 wins." in words
    assert cli.json("check", file, "--public-key", key)["observations"][0]["fields"] == {"total": 5}
    other_key = Key.generate().public_key.hex()
    assert "names instance" in cli.error("check", file, "--public-key", other_key)
    assert "64 hex digits" in cli.error("check", file, "--public-key", key[1:])
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.one_engine
def test_tampered_evidence_is_refused(owner):
    entity_id, _ = tell_story(owner)
    key = owner.info().public_key

    def fetch(*field):
        owner.evidence(entity_id, *field, to=(file := io.BytesIO()))
        return file.getvalue()

    def refusal(parts):
        with pytest.raises(NeotomaError) as refused:
            check_evidence(io.BytesIO(file_of(parts)), key)
        return refused.value.message

    content = fetch("total")
    parts, other = parts_of(content), parts_of(fetch())
    assert check_evidence(io.BytesIO(file_of(parts)), key).entity_id == entity_id
    assert "left out" in refusal(parts[:3] + parts[4:])
    assert "moved" in refusal([parts[0], parts[2], parts[1], *parts[3:]])
    assert "added" in refusal([*parts[:2], other[2], *parts[2:]])
    assert "another checkpoint" in refusal([*parts[:-1], other[-1]])
    assert "truncated" in refusal(parts[:-1])
    assert "out of place" in refusal([*parts, other[2]])
    blanked = parts_of(content)
    blanked[2].write.accepted.write.observations[0] = b""
    assert refusal(blanked) == "Position 4: The observation has been taken out."

    # Any byte of the checkpoint, a write or the attestation.
    for number in (0, 1, -1):
        encoded = parts[number].SerializeToString()
        for at in range(len(encoded)):
            changed = list(parts)
            try:
                changed[number] = type(parts[0]).FromString(flipped(encoded, at))
            except DecodeError:
                continue
            try:
                found = check_evidence(io.BytesIO(file_of(changed)), key)
            except NeotomaError:
                continue
            # Such as the nanoseconds of a time that counts to the microsecond.
            assert found == check_evidence(io.BytesIO(content), key)
