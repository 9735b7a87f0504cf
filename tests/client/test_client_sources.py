"""Sources go in and out whole, checked against their hash, and harm no file."""

import io
import os
import random
import tracemalloc
from hashlib import sha256

import pytest

from neotoma import NeotomaError
from neotoma._protocol.limits import MAX_SOURCE_BYTES
from neotoma.v1.source_service_pb2 import DownloadSourceResponse


def test_a_file_larger_than_a_message_goes_in_and_out(either, entity_type, tmp_path):
    content = random.Random(entity_type).randbytes(5_000_001)
    (tmp_path / "scan.pdf").write_bytes(content)
    source_id = either.upload_source(tmp_path / "scan.pdf").source_id
    assert source_id == sha256(content).hexdigest()
    source = either.download_source(source_id, to=tmp_path / "copy")
    assert (source.name, source.media_type, source.size_bytes) == (
        ("scan.pdf", "application/pdf", len(content))
    )
    assert sha256((tmp_path / "copy").read_bytes()).hexdigest() == source_id
    assert source == either.source(source_id)
    assert source in list(either.sources(page_size=2))
    cited = either.store(entity_type, {"n": 1}, key="k", source_id=source_id, locator="page 3")
    [entry] = either.changes(source_id=source_id)
    assert (entry.observation_id, entry.provenance.locator) == (cited.observation_id, "page 3")


@pytest.mark.parametrize("content", [b"", b"\0payload"])
def test_bytes_a_files_rest_and_a_pipe_are_one_source(either, content):
    rest = io.BytesIO(b"skip" + content)
    rest.seek(4)
    read_end, write_end = os.pipe()
    os.write(write_end, content)
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        [source_id] = {either.upload_source(given).source_id for given in (pipe, rest, content)}
    copy = io.BytesIO()
    either.download_source(source_id, copy)
    assert copy.getvalue() == content


def test_memory_does_not_grow_with_a_source(client, tmp_path):
    size_bytes = 24 * 2**20
    with (tmp_path / "large").open("wb") as file:
        file.truncate(size_bytes)
    tracemalloc.start()
    try:
        source_id = client.upload_source(tmp_path / "large").source_id
        client.download_source(source_id, tmp_path / "copy")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < size_bytes / 2


def test_a_download_overwrites_only_when_asked_and_leaves_no_debris(either, tmp_path):
    source_id = either.upload_source(b"new").source_id
    mine = tmp_path / "mine"
    mine.write_text("old")
    mine.chmod(0o600)
    with pytest.raises(NeotomaError, match="The file exists"):
        either.download_source(source_id, mine)
    with pytest.raises(NeotomaError) as refusal:
        either.download_source("0" * 64, mine, overwrite=True)
    assert (refusal.value.reason, mine.read_text()) == ("SOURCE_NOT_FOUND", "old")
    either.download_source(source_id, mine, overwrite=True)
    assert (list(tmp_path.iterdir()), mine.read_text()) == ([mine], "new")
    assert mine.stat().st_mode & 0o777 == 0o600


def test_content_that_misses_its_hash_never_reaches_the_destination(scripted, tmp_path):
    def download(*_):
        yield DownloadSourceResponse(content=b"cut sho")

    client, buffer = scripted("SourceService/DownloadSource", download), io.BytesIO()
    for destination in (tmp_path / "copy", buffer):
        with pytest.raises(NeotomaError, match="hash"):
            client.download_source(sha256(b"cut short").hexdigest(), destination)
    assert (list(tmp_path.iterdir()), buffer.getvalue()) == ([], b"")


class FailsWhenReread(io.BytesIO):
    def seek(self, *place):
        raise OSError(5, "Input/output error")


def test_what_cannot_be_uploaded_says_why_and_stores_nothing(either, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_SOURCE_BYTES + 1)
    before = list(either.sources())
    for content, words in [
        (tmp_path / "huge", "at most 256 MiB"),
        (tmp_path / "absent", "No such file"),
        (tmp_path, "Is a directory"),
        (io.StringIO("text"), "binary mode"),
        (FailsWhenReread(b"on a failing disk"), "Input/output error"),
    ]:
        with pytest.raises(NeotomaError, match=words):
            either.upload_source(content)
    assert list(either.sources()) == before
