"""A folder that has followed the log equals one that has just listed the state."""

import contextlib
import random
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
from markdown_it import MarkdownIt

from neotoma import Client, NeotomaError
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.one_engine


def contents(root):
    return {path.stem: path.read_text() for path in root.glob("*/*.md")}


def mirrored(cli, root, types=(), entities=()):
    scope = [*(f"--type={each}" for each in types), *(f"--entity={each}" for each in entities)]
    cli.json("mirror", "--folder", root, "--once", *scope)
    return contents(root)


def test_a_page_shows_fields_conflicts_and_links_and_nothing_local(
    cli, client, entity_type, tmp_path
):
    def store(fields, day, **options):
        moment = datetime(2024, 5, day, tzinfo=UTC)
        return client.store(entity_type, fields, observed_at=moment, **options).results[0]

    old = store({"city": "London"}, 1, key="ada", source="crm")
    new = store({"city": "Paris", "note": "One\n\nTwo"}, 2, key="ada")
    ada, bob = new.entity_id, store({"age": 3}, 3, key="bob").entity_id
    client.link(ada, "knows", bob, {"since": 1833})
    by_new = f"Observed 2024-05-02T00:00:00Z by `owner` (signed), in `{new.observation_id}`"
    assert mirrored(cli, tmp_path, [entity_type])[ada].splitlines() == [
        f"<!-- neotoma mirror wrote {entity_type}/{ada}.md, and will overwrite edits. -->",
        *("", f"# `{ada}`", "", "## Fields", ""),
        *("- `city`: `Paris`", f"  - {by_new}"),
        *("  - In conflict: `Paris`", f"    - {by_new}"),
        "  - In conflict: `London`",
        "    - Observed 2024-05-01T00:00:00Z by `owner` (signed), from `crm`, "
        f"in `{old.observation_id}`",
        *("- `note`:", "  ```", "  One", "", "  Two", "  ```", f"  - {by_new}"),
        *("", "## Links", ""),
        *(f"- `knows`: [`{bob}`](../{entity_type}/{bob}.md)", "  - `since`: `1833`"),
        *("", "## Keys", "", "- `ada`"),
    ]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_following_equals_listing_after_any_change(cli, client, entity_type, tmp_path, seed):
    draw, types = random.Random(seed), [entity_type, f"{entity_type}x"]
    stored = [client.store(t, {"n": 0}, key=key).results[0] for t in types for key in "abc"]
    ids, observations = [r.entity_id for r in stored], [r.observation_id for r in stored]
    for from_id in ids[:3]:
        for to_id in draw.sample(ids, 3):
            client.link(from_id, "knows", to_id)

    def store(entity_id, other_id):
        fields = {"n": draw.randrange(9)}
        result = client.store(entity_id.rpartition("_")[0], fields, entity_id=entity_id)
        observations.append(result.results[0].observation_id)

    changes = [
        store,
        client.merge,
        client.merge,
        lambda a, b: client.unmerge(a),
        lambda a, b: client.delete(a),
        lambda a, b: client.restore(a),
        lambda a, b: client.link(a, "knows", draw.choice(ids)),
        lambda a, b: client.unlink(a, "knows", draw.choice(ids)),
        lambda a, b: client.retract(draw.choice(observations)),
        lambda a, b: client.reinstate(draw.choice(observations)),
    ]
    scopes = {"type": ([entity_type], []), "entity": ([], ids[:1])}
    seen = set()
    for step in range(16):
        for name, scope in scopes.items():
            followed = mirrored(cli, tmp_path / name, *scope)
            assert followed == mirrored(cli, tmp_path / f"{name}{step}", *scope), step
            seen.add(str(followed))
        for change in draw.choices(changes, k=3):
            with contextlib.suppress(NeotomaError):  # Such as an unmerge of what is not merged.
                change(*draw.sample(draw.choice([ids[:3], ids[3:]]), 2))
    assert len(seen) > 6


def test_files_come_and_go_with_their_entities(cli, client, entity_type, tmp_path):
    ada, bob = (client.store(entity_type, {key: 1}, key=key).entity_id for key in "ab")
    for change, live in [
        (lambda: None, {ada, bob}),
        (lambda: client.merge(ada, bob), {bob}),
        (lambda: client.unmerge(ada), {ada, bob}),
        (lambda: client.delete(bob), {ada}),
        (lambda: client.restore(bob), {ada, bob}),
    ]:
        change()
        assert mirrored(cli, tmp_path, [entity_type]).keys() == live


def test_a_schema_change_rewrites_the_pages_of_its_type(cli, client, entity_type, tmp_path):
    thing = client.store(entity_type, {"n": "trusted"}, key="a", priority=200).entity_id
    client.store(entity_type, {"n": "latest"}, key="a")
    assert "`n`: `latest`" in mirrored(cli, tmp_path, [entity_type])[thing]
    client.define_schema(entity_type, {"n": {"strategy": "highest_priority"}})
    assert "`n`: `trusted`" in mirrored(cli, tmp_path, [entity_type])[thing]


def test_users_text_never_becomes_markup(cli, client, entity_type, tmp_path):
    texts = [
        "<script>x</script> [a](b) ![c](d) *e* &amp; www.example.com",
        "`",
        "`` a ` b",
        " padded ",
        "../../up\\",
        "a\n```\n# heading\n\n   ````\n<b>",
        "a\r# heading\x1b[2J",
    ]
    for text in texts:
        fields = {"value": text, "nested": {text: [text]}}
        client.store(entity_type, fields, key=text.replace("\n", ""), source="*crm* <b>`")
    pages = mirrored(cli, tmp_path, [entity_type])
    assert len(pages) == len(texts)
    literal = set()
    for page in pages.values():
        _, *blocks = MarkdownIt().parse(page)
        spans = [span for block in blocks for span in block.children or ()]
        assert {span.type for span in spans} == {"text", "code_inline"}
        assert [block.type for block in blocks].count("heading_open") == 3
        assert "html_block" not in {block.type for block in blocks}
        literal |= {span.content for span in spans if span.type == "code_inline"}
        literal |= {block.content[:-1] for block in blocks if block.type == "fence"}
    assert literal >= {*texts[:-1], r"a\r# heading\x1b[2J"}


def test_files_that_it_did_not_make_are_left_alone(cli, client, entity_type, tmp_path):
    command = "mirror", "--folder", tmp_path, "--type", entity_type, "--once"
    ada = client.store(entity_type, {"n": 1}, key="a").entity_id
    assert cli.json(*command) == {"files": 1, "written": 1, "removed": 0}
    assert cli.json(*command) == {"files": 1, "written": 0, "removed": 0}
    page = tmp_path / entity_type / f"{ada}.md"
    copy = shutil.copy(page, page.with_stem(f"{entity_type}_{'0' * 32}"))
    page.write_text("Mine now")
    client.update(ada, {"n": 2})
    assert f"did not make {page}" in cli.error(*command)
    client.delete(ada)
    (tmp_path / ".neotoma/cursor").unlink()
    assert cli.json(*command) == {"files": 0, "written": 0, "removed": 0}
    assert (page.read_text(), copy.exists()) == ("Mine now", True)


def test_a_folder_has_one_mirror_and_one_scope(cli, shared_server, entity_type, tmp_path):
    command = "mirror", "--folder", tmp_path, "--once"
    assert "Bad Type" in cli.error(*command, "--type", "Bad Type")
    running = ["neotoma", *command[:-1], "--type", entity_type]
    with subprocess.Popen(running, env=shared_server.env, stderr=subprocess.DEVNULL) as mirror:
        try:
            wait_until((tmp_path / ".neotoma/cursor").exists, "the first listing")
            assert "CURSOR_FILE_IN_USE" in cli.error(*command, "--type", entity_type)
        finally:
            mirror.kill()
    assert f"follows {entity_type}" in cli.error(*command, "--type", "other")
    assert "go with --url" in cli.run(*command, "--kind", "facts").err
    assert "Give one of" in cli.run("mirror").err


def test_a_running_mirror_outlasts_a_restore_from_backup(server, tmp_path):
    def store(key):
        with Client(server.address, data_dir=server.data_dir) as owner:
            return owner.store("thing", {"n": 1}, key=key).entity_id

    kept, root = store("kept"), tmp_path / "mirror"
    shutil.copytree(server.data_dir, tmp_path / "backup")
    command = ["neotoma", "mirror", "--folder", root]
    with subprocess.Popen(command, env=server.env, stderr=subprocess.PIPE, text=True) as mirror:
        try:
            cursor = root / ".neotoma/cursor"
            wait_until(cursor.exists, "the first listing")
            listed, lost = cursor.read_text(), store("lost")
            wait_until(lambda: cursor.read_text() != listed, "the live event")
            assert contents(root).keys() == {kept, lost}
            server.kill()
            shutil.rmtree(server.data_dir)
            shutil.copytree(tmp_path / "backup", server.data_dir)
            server.start()
            later = store("later")
            wait_until(lambda: {p.stem for p in root.glob("*/*.md")} == {kept, later}, "a listing")
        finally:
            mirror.kill()
        assert "Listing again" in mirror.stderr.read()
