"""Documents, from the file to the hit that cites it."""

import shlex
from hashlib import sha256

import pytest

from neotoma._client.passages import MAX_DOCUMENT_TEXT_BYTES
from tests.erasure.traces import erase, tables_holding
from tests.peers.sites import failure_of
from tests.search.finding import searched
from tests.texts.samples import cited, pdf

HANDBOOK = """---
title: Staff handbook
---
# Handbook

## Leave

### *Sick* days

Ring Inés before nine.

```sh
# not a heading
echo marmot
```

Parking
-------

Bicycles go in the cellar.

## Quokkas
"""
PAGE = """<!doctype html><html><head><title>Tides &amp; times</title><style>p {color: teal}</style>
<body><script>var walrus = "<h1>no</h1>"</script>
<h1>Harbour<a href=#h>¶</a></h1><h2>Fer<b>ries</b></h2>
<p>They leave
  at dawn.<table><tr><td>Cacilhas<td>hourly</table><svg><title>icon</title></svg>"""


def texts_of(client):
    return [each.fields["text"] for each in client.list("passage", sort="number")]


@pytest.mark.one_engine
def test_a_folder_is_cited_by_page_and_heading(owner, cli, tmp_path):
    files = {
        "handbook.md": HANDBOOK.replace("\n", "\r\n").encode("utf-16"),
        "sub/tides.HTML": PAGE.encode(),
        "sub/lease.pdf": pdf("The parties", "", "A deposit of two months", password=""),
        "notes.txt": "# Crème brûlée, and a café for José".encode("cp1252"),
        "photo.jpg": b"\xff\xd8",
        ".git/hidden.md": b"Stowaway",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert "Nothing was stored" in cli.text("import", tmp_path, "--dry-run")
    assert owner.info().position == 0 and not list(owner.sources())

    shown = cli.text("import", tmp_path)
    for line in ("4 added", "No text on page 2", "Windows-1252", "Passed over 1 other file: .jpg"):
        assert line in shown
    expected = {
        "ines": ["handbook.md > Handbook > Leave > Sick days"],
        "marmot": ["handbook.md > Handbook > Leave > Sick days"],
        "bicycle": ["handbook.md > Handbook > Parking"],
        "quokka": ["handbook.md > Handbook > Quokkas"],
        "cacilhas": ["tides.HTML > Harbour > Ferries"],
        "deposit": ["lease.pdf, page 3"],
        "creme": ["notes.txt"],
        "walrus teal icon stowaway": [],
    }
    assert {query: cited(owner, query) for query in expected} == expected
    assert "They leave at dawn.\n\nCacilhas hourly" in texts_of(owner)
    documents = {each.fields["title"]: each.fields for each in owner.list("document")}
    assert documents.keys() == {"Staff handbook", "Tides & times", "lease.pdf", "notes.txt"}
    kept = owner.source(documents["lease.pdf"]["source_id"])
    assert kept.source_id == sha256(files["sub/lease.pdf"]).hexdigest()

    position = owner.info().position
    assert "4 unchanged" in cli.text("import", tmp_path)
    assert "1 unchanged" in cli.text("import", tmp_path / "sub" / ".." / "notes.txt")
    assert owner.info().position == position


def test_an_edit_makes_a_version_and_erasing_takes_them_all(owner, here, agent, entity_type):
    secret = f"x{entity_type[5:]}x"
    first, second = f"# A\n{secret} heron\n# B\nstork\n", "# New\ncrane\n# B\nstork\n"
    added = owner.add_document(first.encode(), name="birds.md")
    [stork] = searched(owner, "stork")

    editor = agent("read:*", "write:*", "delete:*")
    edited = editor.add_document(second.encode(), name="birds.md")
    assert (edited.status, edited.passages_added, edited.passages_removed) == ("updated", 1, 1)
    assert edited.entity_id == added.entity_id and not owner.get(added.entity_id).conflicts
    assert cited(owner, "heron") == [] and texts_of(owner) == ["crane", "stork"]
    assert searched(owner, "stork").hits[0].entity_id == stork.entity_id
    old = owner.get(added.entity_id, known_at=added.position).fields["source_id"]
    assert old == sha256(first.encode()).hexdigest()

    owner.add_document(first.encode(), name="birds.md")
    assert cited(owner, "heron crane") == ["birds.md > A"]
    owner.add_document(second.encode(), name="birds.md")
    owner.delete(added.entity_id)
    assert cited(owner, "stork crane") == []
    owner.restore(added.entity_id)
    assert len(cited(owner, "stork crane heron")) == 2

    assert tables_holding(here.server, secret)
    erase(owner, added.entity_id, with_sources=True)
    assert not tables_holding(here.server, secret)
    assert not list(owner.list("passage", include_deleted=True)) and not list(owner.sources())
    assert owner.add_document(first.encode(), name="birds.md").status == "left_out"
    again = owner.add_document(first.encode(), name="birds.md", include_erased=True)
    assert "not kept" in again.notes[0] and cited(owner, "heron") == ["birds.md > A"]


@pytest.mark.one_engine
def test_a_long_document_loses_no_word(owner, monkeypatch):
    words = [f"w{number}" for number in range(3000)]
    parts = [f"# H{number}\nsame" for number in range(1100)]
    text = " ".join(words) + "\n\n" + "字" * 3000 + "\n" + "\n".join([*parts, "# H0\nsame"])
    added = owner.add_document(text.encode(), name="long")
    texts = texts_of(owner)
    assert max(map(len, texts)) <= 1200 and texts.count("same") == 1101
    assert "".join("".join(texts[:-1101]).split()) == "".join(words) + "字" * 3000
    assert {*words} <= {word for each in texts for word in each.split()}
    assert owner.get(added.entity_id).fields["passage_count"] == len(texts)
    assert owner.add_document(text.encode(), name="long").status == "unchanged"

    monkeypatch.setattr("neotoma._client.erasure._MAX_NAMED", 500)
    plan = owner.plan_erasure(added.entity_id, with_sources=True)
    assert (len(plan.entities), plan.entities[-1].entity_id) == (len(texts) + 1, added.entity_id)
    assert (len(plan.sources), plan.referrer_ids) == (1, [])


@pytest.mark.one_engine
def test_bad_files_are_named_and_the_rest_is_kept(owner, cli, tmp_path):
    bad = {
        "scan.pdf": (pdf("", ""), "OCR"),
        "locked.pdf": (pdf("Secret", password="open"), "password"),
        "cut.pdf": (pdf("Half")[:300], "cut off"),
        "fake.pdf": (b"Hello", "does not begin as a PDF"),
        "binary.txt": (bytes(range(256)) * 4, "text"),
        "huge.md": (b"", "at most 16 MiB"),
    }
    for name, (content, _) in bad.items():
        (tmp_path / name).write_bytes(content)
    with (tmp_path / "huge.md").open("wb") as huge:
        huge.truncate(MAX_DOCUMENT_TEXT_BYTES + 1)
    for name, (_, cause) in bad.items():
        assert cause in cli.error("import", tmp_path / name)
    assert owner.info().position == 0

    (tmp_path / "good.md").write_text("A heron")
    outcome = cli.run("import", tmp_path)
    assert outcome.status == 1 and all(f"{name}: " in outcome.err for name in bad)
    assert cited(owner, "heron") == ["good.md"] and len(list(owner.sources())) == 1


@pytest.mark.one_engine
def test_a_type_in_use_is_left_alone(owner, cli, agent, tmp_path):
    (file := tmp_path / "a.md").write_text("A heron")
    refused = failure_of(agent("read:*").add_document, file)
    assert refused.code == "PERMISSION_DENIED" and not list(owner.sources())

    position = owner.store("passage", {"from": "Dover"}, key="ferry").position
    assert "--type-prefix" in cli.error("import", file)
    assert owner.info().position == position
    cli.text("import", file, "--type-prefix", "my_")
    assert [hit.type for hit in searched(owner, "heron")] == ["my_passage"]


@pytest.mark.one_engine
def test_the_printed_command_undoes_an_edit(owner, cli, tmp_path):
    for text in ("A heron", "A stork"):
        (tmp_path / "a.md").write_text(text)
        command = cli.json("import", tmp_path / "a.md")["revert_command"]
    cli.text(*shlex.split(command)[1:], "--yes")
    assert texts_of(owner) == ["A heron"] and cited(owner, "heron stork") == ["a.md"]
    assert "1 updated" in cli.text("import", tmp_path / "a.md")


@pytest.mark.one_engine
def test_a_host_adds_finds_and_reads(host, entity_type):
    text = "".join(f"# Part {number}\nwörd{number} {'filler ' * 150}\n" for number in range(30))
    added = host.call("add_document", name="Plan", text=text, type_prefix=entity_type)
    [hit] = host.call("search", text="word28", type=f"{entity_type}passage")["items"]
    assert hit["title"] == "Plan > Part 28"
    onward = host.call("read_document", id=hit["id"])["items"]
    assert [each["heading"] for each in onward] == ["Part 28", "Part 29"]
    pages = list(host.pages("read_document", id=added["id"]))
    read = [each["text"].split()[0] for page in pages for each in page["items"]]
    assert len(pages) > 1 and read == [f"wörd{number}" for number in range(30)]
