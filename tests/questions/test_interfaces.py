"""A question gets the same answer and notes from the command, MCP, HTTP and the inspector."""

import html
import re
import uuid
from datetime import UTC, date, datetime, timedelta

import pytest

from neotoma import GuestClient, NeotomaError, Reference, facts
from tests.harness.web import Web
from tests.mcp.conftest import cli, host, new_host, portal  # noqa: F401
from tests.web.calling import http_client, ok


@pytest.fixture(scope="module")
def browser(shared_server):
    with (
        Web(shared_server) as web,
        shared_server.client() as owner,
        http_client(web, owner.token()) as api,
        http_client(web) as signed_in,
    ):
        signed_in.get(web.link)
        yield api, signed_in


class Interfaces:
    """Each gives the IDs that it lists, from every page, and its notes."""

    def __init__(self, command, model, api, inspector):
        self.command, self.model, self.api, self.inspector = command, model, api, inspector

    def ask(self, type, where, sort=()):
        ways = (self._by_command, self._by_mcp, self._by_http, self._by_inspector)
        answers = [way(type, where, sort) for way in ways]
        # Each counts from its own moment.
        plain = [(ids, re.sub(r"\S+Z\.", "TIME", " ".join(notes))) for ids, notes in answers]
        assert plain == plain[:1] * len(ways), where
        return plain[0]

    def _by_command(self, type, where, sort):
        options = [f"--where={where}"] * bool(where) + [f"--sort={key}" for key in sort]
        outcome = self.command.run("list", type, *options, "--json")
        assert outcome.status == 0, outcome.err
        ids = re.findall(r'^{"entity_id": "(\w+)"', outcome.out, re.M)
        return ids, [line.removeprefix("Note: ") for line in outcome.err.splitlines()]

    def _by_mcp(self, type, where, sort):
        pages = self.model.pages("list", type=type, where=where, sort=list(sort), limit=3)
        return [item["id"] for page in pages for item in page["items"]], pages[0].get("notes", [])

    def _by_http(self, type, where, sort):
        query = {"type": type, "where": [where] * bool(where), "sort": sort, "page_size": 3}
        pages = [ok(self.api.get("/v1/entities", params=query))]
        while token := pages[-1]["next_page_token"]:
            pages.append(ok(self.api.get("/v1/entities", params=query | {"page_token": token})))
        return [each["entity_id"] for page in pages for each in page["entities"]], pages[0]["notes"]

    def _by_inspector(self, type, where, sort):
        page = self.inspector.get(f"/types/{type}", params={"where": where, "sort": ",".join(sort)})
        ids = re.findall(r'<th scope="row"><a [^>]*href="/entities/(\w+)"', page.text)
        notes = re.findall(r'class="(?:callout" role="status|notes)">(.*?)</', page.text)
        return ids, list(map(html.unescape, notes))


@pytest.fixture
def everywhere(cli, host, browser):  # noqa: F811
    return Interfaces(cli, host, *browser)


def stored(client, type, rows):
    """Their IDs, by key."""
    written = client.write([facts(type, row, key=key) for key, row in rows.items()])
    return {key: result.entity_id for key, result in zip(rows, written.results, strict=True)}


def check(everywhere, type, ids, cases):
    keys = {entity_id: key for key, entity_id in ids.items()}
    for where, expected, *note in cases:
        found, notes = everywhere.ask(type, where)
        assert "".join(sorted(keys[each] for each in found)) == expected, where
        assert note[0] in notes if note else not notes, (where, notes)


def test_conditions_and_their_notes(everywhere, client, entity_type):
    client.define_schema(entity_type, {"due": "date_or_timestamp", "amount": "integer"})
    morning, night = (datetime(2026, 5, 1, hour, 30, tzinfo=UTC) for hour in (9, 23))
    soon = datetime.now(UTC) + timedelta(days=3)
    rows = {
        "a": {"status": "open", "amount": 1, "due": morning, "meta": {"kind": "pref"}, "fee": "9"},
        "b": {"status": "sent", "amount": 9, "due": night, "starts": "2026-07-01", "fee": "1190"},
        "c": {
            "status": "sent",
            "amount": 2,
            "due": date(2026, 5, 2),
            "fee": "n/a",
            "tags": ["x", 5],
        },
        "d": {"status": "paid", "due": soon, "starts": "2026-05-31", "title": "salt and pepper"},
        "e": {"due": date(2020, 1, 1), "meta.kind": "pref", "meta": {"kind": "fact"}, "fee": 1200},
    }
    ids = stored(client, entity_type, rows)
    cases = [
        *((where, "a") for where in ('status="open"', "status == open", "status in (open, done)")),
        ("status!='open'", "bcd"),
        ("status not in (open, paid)", "bc"),
        ("not status=open", "bcde"),
        ("status=sent or status=paid", "bcd"),
        ("status=sent and amount>5", "b"),
        ("title=salt and pepper", "d"),
        ("meta.kind=pref", "ae"),
        ('meta."kind"=pref', "a"),
        ("meta.kind missing", "bcd"),
        ("due=2026-05-01", "ab"),
        ("due=2026-05-02 Asia/Tokyo", "bc"),
        ("starts>=2026-06-01", "b"),
        ("fee>=1190", "be", "In 1 entity, 'fee' is text, which cannot be compared with a number."),
        ("due<today", "abce", "in UTC."),
        ("due<1h", "abce", "'1h' is TIME"),
        ("due>now and due<+1w", "d", "'+1w' is TIME"),
        ("stauts=open", "", f"No {entity_type} has the field 'stauts'. The nearest is 'status'."),
        ("status=paid or meta.knid=x", "d", "The nearest is 'meta.kind'."),
        ("tags=x", "", "Use `contains`"),
        ("status=open or paid", "", "'open or paid' was read as one value."),
        ("tags contains 5", "c"),
        ("status=closed", ""),
    ]
    check(everywhere, entity_type, ids, cases)
    order = everywhere.ask(entity_type, "", ["-status", "amount"])
    assert order == ([ids[key] for key in "cbdae"], "")
    assert everywhere.ask(entity_type, "", ["status", "-amount"])[0] == [ids[k] for k in "adbce"]
    assert "The nearest is 'amount'." in everywhere.ask(entity_type, "", ["amuont"])[1]
    assert f"The nearest is '{entity_type}'." in everywhere.ask(entity_type + "s", "")[1]


def test_a_reference_is_found_by_its_target(everywhere, client, entity_type):
    firm = f"firm{uuid.uuid4().hex[:12]}"
    client.define_schema(firm, {"name": "text"}, identity=[["name"]])
    employer = {"type": "reference", "reference_type": firm}
    clients = {"type": "list", "element_type": "reference", "reference_type": firm}
    client.define_schema(entity_type, {"employer": employer, "clients": clients})
    names = ("Globex", "Globex Inc", "Initech")
    globex, twin, initech = (client.store(firm, {"name": name}).entity_id for name in names)
    client.merge(twin, globex)
    employers = [Reference(globex), "Globex", " GLOBEX", Reference(twin), "Initech", "Unheard Of"]
    rows = {key: {"employer": each} for key, each in zip("abcdef", employers, strict=True)}
    ids = stored(client, entity_type, rows | {"g": {"clients": ["globex", "Initech"]}})
    cases = [
        *((f"employer={target}", "abcd") for target in (globex, twin, "globex")),
        (f"employer!={globex}", "ef"),
        (f"employer in ({initech}, Unheard Of)", "ef"),
        (f"clients contains {globex}", "g"),
        ('employer:="Globex"', "b"),
    ]
    check(everywhere, entity_type, ids, cases)

    linking = [{"lenient": [("employer", "=", Reference(globex))]}]
    before = client.info().position
    client.delete(ids["b"])
    assert client.count(entity_type, where=linking) == client.count(where=linking) == 3
    assert client.count(entity_type, where=linking, include_deleted=True) == 4
    assert client.count(entity_type, where=linking, known_at=before) == 4
    assert client.count(entity_type, where=[("employer", "=", Reference(globex))]) == 1


def test_counts_searches_and_histories_take_the_same_text(everywhere, client, entity_type):
    command, model, api = everywhere.command, everywhere.model, everywhere.api
    ids = stored(client, entity_type, {k: {"body": "lisbon", "m": {"n": k}} for k in "123"})
    where, note = "m.n>2 or bdoy=x", "The nearest is 'body'."
    counted = command.run("count", entity_type, "--where", where)
    assert counted.out == "1\n" and note in counted.err
    searched = command.run("search", "lisbon", "--type", entity_type, "--where", where, "--json")
    assert searched.out.count("\n") == 1 and ids["3"] in searched.out and note in searched.err
    reply = model.call("search", text="lisbon", type=entity_type, where=where)
    assert [hit["id"] for hit in reply["items"]] == [ids["3"]] and note in reply["notes"][0]
    reply = ok(api.get("/v1/search", params={"q": "lisbon", "type": entity_type, "where": where}))
    assert [hit["entity_id"] for hit in reply["hits"]] == [ids["3"]] and note in reply["notes"][0]

    for since, count in {"1h": 3, "yesterday Pacific/Auckland": 3, "+1h": 0}.items():
        assert len(command.lines("changes", "--type", entity_type, "--since", since)) == count
    assert command.lines("changes", "--type", entity_type, "--until", "yesterday") == []
    assert "in UTC." in command.run("changes", "--type", entity_type, "--since", "today").err
    client.store(entity_type, {"body": "porto"}, key="1")
    for since in ("yesterday", "1h"):
        pages = model.pages("history", id=ids["1"], since=since, limit=1)
        assert sum(len(page["items"]) for page in pages) == 2 and since in pages[0]["notes"][0]
    assert (
        ok(api.get("/v1/entities", params={"type": entity_type, "known_at": "1h"}))["entities"]
        == []
    )


def test_notes_and_links_tell_nothing_that_may_not_be_read(shared_server, client, entity_type):
    hidden = f"{entity_type}_secret"
    client.define_schema(hidden, {"name": "text"}, identity=[["name"]])
    client.define_schema(entity_type, {"of": {"type": "reference", "reference_type": hidden}})
    target = client.store(hidden, {"name": "Ada", "diagnosis": "x"}).entity_id
    client.store(entity_type, {"of": "Ada", "title": "t", "titles_hidden": 1}, key="a")
    with shared_server.agent(entity_type, f"read:{entity_type}") as limited:
        real, unreal = (limited.query_notes(name) for name in (hidden, hidden[:-1] + "x"))
        assert [note.replace("secret", "secrex") for note in real] == unreal
        assert "secret" not in unreal[0]
        assert limited.query_notes(where=[("diagnosi", "exists")]) == [
            "No entity has the field 'diagnosi'."
        ]
        linking = [{"lenient": [("of", "=", Reference(target))]}]
        assert (limited.count(where=linking), client.count(where=linking)) == (0, 1)

    client.set_policy(entity_type, guests="read_only", readable=["title", "title_hidden"])

    with GuestClient(shared_server.address, data_dir=shared_server.data_dir) as guest:
        [note] = guest.query_notes(entity_type, where=[("title_hidden", "exists")])
        assert "titles_hidden" not in note
        for ask in (guest.list, guest.query_notes):
            for options in (
                {"where": [{"none": [{"any": [("titles_hidden", "=", 1)]}]}]},
                {"where": [(("of", "key"), "exists")]},
                {"sort": ["title", "of"]},
            ):
                with pytest.raises(NeotomaError, match="fields that they can see"):
                    ask(entity_type, **options)
