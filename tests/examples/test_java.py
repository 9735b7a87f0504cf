"""The wire guide's example: bare stubs and another protobuf encoder are enough to sign."""

import shutil
import subprocess

import pytest

from tests.harness.docs import blocks
from tests.harness.programs import ROOT, find_program

# A short run gains nothing from the optimizing compiler.
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@pytest.mark.one_engine
@pytest.mark.slow
def test_java_signs_a_note(server, tmp_path):
    for program in ("mvn", "java", "jq"):
        find_program(program)
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    example = tmp_path / "examples/java"
    shutil.copytree(ROOT / "examples/java", example, ignore=shutil.ignore_patterns("target"))
    [script] = blocks("docs/wire.md", "sh", under="Signing a write")

    environment = server.env | {"JDK_JAVA_OPTIONS": QUICK_START}
    subprocess.run(["sh", "-ec", script], cwd=example, env=environment, check=True)

    [note] = server.client().lookup("from-java", type="note")
    assert note.fields == {"body": "Hello"}
    assert (note.provenance["body"].writer, note.provenance["body"].tier) == ("java", "SIGNED")
