"""`neotoma erase`, and how the other commands and a mirror show an erasure."""

import io

import pytest

from neotoma import ExternalActor
from tests.erasure.traces import erase, files_holding
from tests.mirrors.test_folder import mirrored

pytestmark = pytest.mark.one_engine


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shared_server(server):
    """One with a small file and no other readers, which is cleared before the command ends."""
    return server


@pytest.fixture
def ada(owner):
    source_id = owner.upload_source(b"letter", name="letter\x1b.txt").source_id
    return owner.store("person", {"name": "Ada"}, key="ada", source_id=source_id).entity_id


def test_it_shows_the_plan_and_erases_only_when_told_to(cli, owner, ada, monkeypatch):
    thread = owner.send("Hello", about=ada).conversation_id
    [source] = owner.sources()
    plan = [
        *("Entities to erase:", f"  {ada}  1 observation, 0 links"),
        *("Threads that stay, without --with-threads:", f"  {thread}  1 message"),
        "Sources that stay, without --with-sources:",
        f"  {source.source_id}  letter\\x1b.txt, 6 bytes",
    ]
    assert cli.text("erase", ada, "--dry-run", "--yes").splitlines() == [
        *plan,
        "Dry run: nothing was erased.",
    ]
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    *shown, refusal = cli.error("erase", ada).splitlines()
    assert (shown, "--yes" in refusal) == (plan, True)
    monkeypatch.setattr("sys.stdin", Terminal("\n"))
    assert cli.run("erase", ada).status == 1
    assert owner.count("person") == 1

    monkeypatch.setattr("sys.stdin", Terminal("y\n"))
    assert cli.text("erase", ada).endswith("Erased.\n")
    assert (owner.count("person"), owner.count("message"), list(owner.sources())) == (
        0,
        1,
        [source],
    )


def test_it_takes_sources_and_threads_and_the_log_shows_that(cli, owner, ada):
    owner.send("Hello", about=ada)
    [cited], uncited = owner.sources(), owner.upload_source(b"stray")
    options = "--with-sources", "--with-threads", "--source", uncited.source_id
    cursor = owner.list().cursor
    report = cli.json("erase", ada, *options, "--yes")
    assert (report["erased"], report["pending_peers"]) == (True, [])
    assert [len(report[part]) for part in ("entities", "threads", "sources")] == [1, 2, 2]
    assert (owner.count("message"), list(owner.sources())) == (0, [])
    assert f"the source {cited.source_id}" in cli.text("changes", "--kind", "erase")
    assert [entry["kind"] for entry in cli.lines("history", ada)] == ["erase"]
    assert "erase of a source" in cli.text("watch", "--from", cursor, "--count", 1)


def test_a_mirror_loses_the_page_and_the_links_to_it(cli, owner, ada, tmp_path):
    owner.store("person", {"age": 3}, key="ada", on_behalf_of=ExternalActor("forum", "9", "`Mo`"))
    bo = owner.store("firm", {}, key="bo").entity_id
    owner.link(bo, "employs", ada, {"as": "countess"})
    assert "by `owner` (signed) for `` `Mo` <forum:9> ``, in" in mirrored(cli, tmp_path)[ada]
    assert files_holding(tmp_path, "countess")
    erase(owner, ada, with_sources=True)
    assert mirrored(cli, tmp_path).keys() == {bo}
    assert files_holding(tmp_path, "countess") == files_holding(tmp_path, ada) == set()
