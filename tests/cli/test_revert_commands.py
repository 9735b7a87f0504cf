"""`revert`, `unrevert` and `reverts`, and how the other commands show what they did."""

import io
import re

import pytest

from neotoma import NeotomaError, check_archive, check_evidence


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def rogue(shared_server, entity_type):
    actions = ("read", "write", "link", "merge", "delete", "erase", "revert")
    return shared_server.agent(f"r{entity_type}", *(f"{each}:{entity_type}" for each in actions))


@pytest.fixture
def name(entity_type):
    """The rogue's."""
    return f"r{entity_type}"


def test_the_plan_the_revert_and_what_shows_afterwards(cli, client, rogue, name, entity_type):
    ada = client.store(entity_type, {"city": "London"}, key="ada").entity_id
    twin = client.store(entity_type, {"city": "Ghent"}, key="twin").entity_id
    start = client.list(entity_type).cursor
    wrong = rogue.store(entity_type, {"city": "Atlantis"}, key="ada").observation_id
    spam = rogue.store(entity_type, {"city": "Spam"}, key="spam").entity_id
    rogue.merge(twin, ada)
    astray = client.store(entity_type, {"pet": "cat"}, key="twin").observation_id
    gone = client.store(entity_type, {}, key="gone").entity_id
    rogue.erase(rogue.plan_erasure(gone))

    plan = cli.text("revert", "--writer", name, "--type", entity_type, "--dry-run")
    for line in [
        "city: Atlantis -> London",
        f"{spam}\n    exists -> does not exist",
        f"{twin}\n    merged into {ada} -> exists",
        f"{astray}  facts by owner on {twin}\n    came during a merge",
        "Erasures, which cannot be undone:",
        "3 observations on 3 entities\n  kinds: facts 2, merge 1",
    ]:
        assert line in plan
    trial = cli.json("revert", "--writer", name, "--dry-run")
    assert (trial["revert_id"], trial["erasure_count"]) == (None, 1)

    done = cli.json("revert", "--writer", name, "--yes", "--reason", "A bad prompt.")
    revert_id = done["revert_id"]
    assert [each["observation_id"] for each in done["dependents"]] == [astray]
    after = {each["entity_id"]: each["after"] for each in done["entities"]}
    assert after.pop(spam) is None
    assert {key: each["fields"] for key, each in after.items()} == {
        key: client.get(key).fields for key in (ada, twin)
    }

    assert "is reverted" in cli.error("split", wrong, "--new")
    assert "facts (reverted)" in cli.text("history", ada)
    marked = {e["observation_id"]: e["reverted_by"] for e in cli.lines("changes", "--writer", name)}
    assert marked[wrong] == revert_id
    assert re.search("^reverted +Atlantis", cli.text("why", ada, "city"), re.M)
    logged = cli.text("changes", "--kind", "revert", "--newest-first", "--limit", 1)
    assert "all by the key" in logged and "reason: A bad prompt." in logged
    assert re.search(f"{revert_id} .* in force +all by {name} before", cli.text("reverts"))
    heard = cli.text("watch", f"--from={start}", "--entity", spam, "--count", 2)
    assert "revert; no longer exists" in heard

    assert "Atlantis" in cli.text("unrevert", revert_id[:12], "--dry-run")
    assert client.get(ada).fields == {"city": "London"}
    cli.text("unrevert", revert_id)
    assert client.get(twin).fields == {"city": "Atlantis", "pet": "cat"}
    assert cli.lines("reverts", "--limit", 1)[0]["in_force"] is False
    assert f"of {revert_id}" in cli.text("changes", "--newest-first", "--limit", 1)
    assert "undone already" in cli.error("unrevert", revert_id)


def test_it_asks_and_offers_to_undo_the_culprits_reverts(
    cli, client, rogue, name, entity_type, monkeypatch
):
    honest = client.store(entity_type, {"city": "London"}, key="ada")
    rogue.revert(rogue.plan_revert(observation_ids=[honest.observation_id]))
    rogue.store(entity_type, {"city": "Atlantis"}, key="ada")

    assert "needs --yes" in cli.error("revert", "--writer", name)
    monkeypatch.setattr("sys.stdin", Terminal("n\nn\n"))
    refused = cli.run("revert", "--writer", name)
    assert refused.status == 1 and "Its own reverts, which stay" in refused.err
    assert client.get(honest.entity_id).fields == {"city": "Atlantis"}

    monkeypatch.setattr("sys.stdin", Terminal("y\ny\n"))
    agreed = cli.run("revert", "--writer", name)
    assert agreed.status == 0 and "city: Atlantis -> London" in agreed.err
    assert client.get(honest.entity_id).fields == {"city": "London"}


def test_each_way_to_name_what_is_reverted(cli, client, rogue, name, entity_type):
    def keys():
        return "".join(sorted(key for each in client.list(entity_type) for key in each.keys))

    def store(key, **options):
        return rogue.store(entity_type, {"n": 1}, key=key, **options).observation_id

    source_id = rogue.upload_source(entity_type.encode()).source_id
    basis, of_a_write = store("a"), store("b")
    store("c", source=name)
    store("d", source_id=source_id)
    store("e", based_on=[basis])
    store("f")
    write_id = cli.json("observation", of_a_write)["write_id"]

    for options, left in [
        (("--observation", basis, "--cascade"), "bcdf"),
        (("--write", write_id), "cdf"),
        (("--source", name), "df"),
        (("--source", source_id), "f"),
        (("--writer", name, "--ongoing"), ""),
    ]:
        cli.text("revert", *options, "--yes")
        assert keys() == left
    late = rogue.store(entity_type, {"n": 1}, key="g")
    assert ([each.kind for each in late.results[0].warnings], keys()) == (["reverted"], "")


def test_bad_input_is_refused_and_changes_nothing(
    cli, client, shared_server, rogue, name, entity_type
):
    first = rogue.store(entity_type, {"n": 1}, key="a")
    stale = client.plan_revert(writer=name)
    client.store(entity_type, {"n": 2}, key="a")
    every_other = ("read", "write", "correct", "link", "merge", "delete", "schema", "erase")
    shared_server.agent(f"m{entity_type}", *(f"{action}:*" for action in every_other))
    position = client.info().position

    for options, says in [
        ((), "names nothing"),
        (("--ongoing",), "names nothing"),
        (("--until", "2999-01-01"), "names everything"),
        (("--writer", "", "--type", entity_type), "is empty"),
        (("--writer", name[:-1]), f"Did you mean {name}?"),
        (("--writer", name, "--until", "2001-01-01"), "NOTHING_TO_REVERT"),
        (("--writer", name, "--since", "2002-01-01", "--until", "2001-01-01"), "ends before"),
        (("--writer", name, "--until", "2999-01-01", "--ongoing"), "has no end"),
        (("--writer", name, "--since", "soon"), "--since"),
        (("--source", "never-cited"), "NOTHING_TO_REVERT"),
        (("--origin", "nowhere"), "PEER_NOT_FOUND"),
        (("--type", "Not A Type"), "A type is"),
        (("--observation", "0" * 40), "OBSERVATION_NOT_FOUND"),
        (("--write", "abc"), "64 hex digits"),
        (("--writer", name, "--as", f"m{entity_type}"), "revert"),
        (("--writer", name, "--as", name), "revert"),  # Its grant is for one type.
    ]:
        assert says in cli.error("revert", *options, "--yes"), options
    assert "is not a revert" in cli.error("unrevert", first.observation_id)
    assert "OBSERVATION_NOT_FOUND" in cli.error("unrevert", "0" * 40)
    with pytest.raises(NeotomaError, match="out of date"):
        client.revert(stale)
    with pytest.raises(NeotomaError, match="at most"):
        client.plan_revert(observation_ids=[f"{n:040x}" for n in range(60_000)])
    assert client.info().position == position

    cli.text("revert", "--writer", name, "--type", entity_type, "--as", name, "--yes")


def test_a_mirror_follows(cli, client, rogue, name, entity_type, tmp_path):
    def pages():
        cli.text("mirror", "--folder", tmp_path, "--type", entity_type, "--once")
        return {path.name: path.read_text() for path in tmp_path.rglob("*.md")}

    ada, bo = (client.store(entity_type, {"n": 1}, key=key).entity_id for key in ("ada", "bo"))
    before = pages()
    spam = rogue.store(entity_type, {"n": 2}, key="spam").entity_id
    client.link(ada, "knows", spam)
    rogue.link(ada, "hates", bo)
    rogue.delete(bo)
    assert pages() != before

    client.revert(client.plan_revert(writer=name))
    after = pages()
    assert after.keys() == before.keys()
    assert not re.search("knows|hates", "".join(after.values()))


def test_evidence_and_archives_hold_the_revert(client, rogue, name, entity_type, tmp_path):
    honest = client.store(entity_type, {"city": "London"}, key="ada")
    wrong = rogue.store(entity_type, {"city": "Atlantis"}, key="ada")
    revert_id = client.revert(client.plan_revert(writer=name)).observation_id
    public_key = client.info().public_key

    client.evidence(honest.entity_id, "city", to=tmp_path / "evidence")
    evidence = check_evidence(tmp_path / "evidence", public_key)
    assert evidence.winning_observation_id == honest.observation_id
    proven = [(each.observation_id, each.reverted_by) for each in evidence.observations]
    assert proven == [
        (honest.observation_id, None),
        (wrong.observation_id, revert_id),
        (revert_id, None),
    ]
    client.unrevert(revert_id)
    undone = client.evidence(honest.entity_id, "city", to=tmp_path / "undone").observations
    assert [each.reverted_by for each in undone] == [None] * 4

    client.export_archive(tmp_path / "archive")
    archive = check_archive(tmp_path / "archive", public_key)
    assert archive.checkpoint.position == client.info().position
