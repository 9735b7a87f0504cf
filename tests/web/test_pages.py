"""Every page that links lead to, over records of every kind whose text is all markup."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from html.parser import HTMLParser
from urllib.parse import urlsplit

import pytest

from neotoma import Client, ExternalActor, GuestClient, Key, Reference, Turn, facts
from neotoma._web.inspector.app import PAGES
from tests.harness.web import Web
from tests.web.calling import http_client

SPACE = "markup"
ALIKE = re.compile(r"(?<==)\d+|(?<=participant_)\w+|/entities/(?!thing)\w+/why.*|&version=\d+")
# One of each will do, of these too.
DEEDS = re.compile(r"\w+(?=/(undo|retract|delete|edit))|(?<=/edit\?field=).*")
STRETCHES = re.compile(r"[?&](since|until|from|to)=\d{4}-[^&#]*|#.*|(?<!=)\b\w+(?=/lineage)")


def markup(place):
    """It would end a title, either kind of attribute, or a query."""
    return f"{place}\"'></title><blink>&x=#{{{{7*7}}}}"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.links, self.text = set(), [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [text for name, text in attributes if name in ("href", "src", "action")]
        self.links += [text for name, text in attributes if (tag, name) == ("a", "href")]

    def handle_data(self, data):
        self.text += data


def fill(owner, guest):
    file = owner.upload_source(b"<blink>", name=markup("file")).source_id
    owner.define_schema("thing", {"due": "date", "sizes": {"strategy": "map"}, "n": "integer"})
    cited = {"source": markup("source"), "locator": markup("locator"), "source_id": file}
    fields = {
        "name": markup("name"),
        markup("field"): markup("value"),
        "sizes": {markup("map key"): [markup("element"), None, {"items": Decimal("1.50")}]},
        "due": date(1, 1, 1),
        "at": datetime(9999, 12, 31, tzinfo=UTC),
        "gone": None,
        "friend": Reference("thing_" + "0" * 32),
    }
    actor = ExternalActor("mail", markup("actor"))
    thing = owner.store("thing", fields, key=markup("key"), on_behalf_of=actor, **cited).entity_id
    owner.store("thing", {markup("field"): 1, "sizes": {markup("map key"): 2}}, entity_id=thing)
    owner.retract(owner.correct(thing, {"n": 1}, reason=markup("reason")).observation_id)
    merged, deleted, erased = (owner.store("thing", {"n": 1}, key=k).entity_id for k in "abc")
    owner.link(erased, "knows", thing)
    owner.link(thing, "knows", deleted, {"since": markup("property")})
    owner.merge(merged, thing, reason=markup("merging"))
    twins = ({"email": "a@b.example", "name": name} for name in "ab")
    owner.write([facts("contact", fields, key=fields["name"]) for fields in twins])
    owner.delete(deleted)
    owner.erase(owner.plan_erasure(erased))
    owner.set_policy("feedback", guests="read_own")
    token = guest.submit("feedback", {"text": "Hello"}, name=markup("guest")).read_back_token
    guest.reply(token, markup("message"))
    owner.delete(owner.send("Bye", to=["owner"], subject=markup("subject")).conversation_id)
    owner.create_subscription("all", types=["thing"], entities=[thing])
    basis = owner.store("thing", {markup("basis"): 1}, key="basis", source=markup("reverted"))
    owner.store("thing", {"sum": markup("stale")}, key="stale", based_on=[basis.observation_id])
    owner.revert(owner.plan_revert(source=markup("reverted")), reason=markup("reverting"))
    owner.add_document(markup("passage").encode(), name="notes.txt")
    owner.add_turns([Turn(markup("talk"), "1", markup("speaker"), markup("said"))])
    owner.add_peer("laptop", Key.generate().public_key)


def crawl(browser, *paths):
    """By address. Of the many versions, fields and participants, it takes one of each."""
    pages, waiting, seen = {}, list(paths), set()
    for path in waiting:
        if (likeness := ALIKE.sub("", DEEDS.sub("", STRETCHES.sub("", path)))) not in seen:
            seen.add(likeness)
            response = browser.get(path)
            pages[path] = page = Page(response.text)
            page.status = response.status_code
            waiting += [link for link in page.links if re.match("/(?!sources/)", link)]
    return pages


@pytest.fixture(scope="module")
def crawls(backend):
    """Of the empty space, and of the full one."""
    backend.client().create_space(SPACE)
    place = {"address": backend.address, "space": SPACE, "data_dir": backend.data_dir}
    with (
        Web(backend, "--space", SPACE) as web,
        http_client(web) as browser,
        Client(**place) as owner,
        GuestClient(**place) as guest,
    ):
        browser.get(web.link)
        empty = crawl(browser, "/", "/search", "/search?q=a", "/types/thing")
        fill(owner, guest)
        full = crawl(browser, "/", "/search?q=blink")
        assert web.log_text() == ""
    return empty, full


@pytest.mark.slow
def test_an_empty_space_says_so(crawls):
    empty, _ = crawls
    assert {page.status for page in empty.values()} == {200}
    assert "Nothing is stored yet" in empty["/"].text


def test_links_lead_to_every_kind_of_page_and_none_fails(crawls):
    _, full = crawls
    shown = [urlsplit(path).path for path, page in full.items() if page.status == 200]
    for route in PAGES:
        assert any(re.fullmatch(re.sub("{.*}", "[^/]+", route), path) for path in shown), route
    # Only the erased entity, and the friend that never was.
    failed = {path: page.status for path, page in full.items() if page.status != 200}
    assert list(failed.values()) == [404, 404], failed


def test_stored_text_is_shown_as_text_and_nothing_comes_from_elsewhere(crawls):
    _, full = crawls
    for path, page in full.items():
        assert "blink" not in page.tags, path
        assert all(re.match("/(?!/)|#main$", address) for address in page.addresses), path
    text = "".join(page.text for page in full.values())
    places = "name,field,value,map key,element,key,source,locator,file,actor,reason,guest,message"
    places += ",merging,basis,stale,reverted,reverting,passage,talk,speaker,said"
    assert [place for place in places.split(",") if markup(place) not in text] == []


@pytest.mark.parametrize(
    "path",
    [
        "/entities/<blink>",
        "/types/<blink>",
        "/changes?page=<blink>",
        "/timeline?until=<blink>",
        "/conflicts?type=<blink>",
        "/conversations/<blink>",
        "/<blink>",
    ],
)
def test_a_bad_address_gets_a_page_that_says_why(signed_in, path):
    response = signed_in.get(path)
    page = Page(response.text)
    assert response.status_code in (400, 404)
    assert "blink" not in page.tags and re.search("[A-Z]+_[A-Z]+", page.text)


def test_conversations_are_in_the_order_of_their_latest_messages(signed_in, owner, entity_type):
    subjects = [f"{entity_type}-{number}" for number in range(4)]
    sent = [owner.send("Hello", to=["owner"], subject=subject) for subject in subjects]
    owner.send("Again", conversation=sent[1].conversation_id)
    assert re.findall(rf"{entity_type}-(\d)", signed_in.get("/conversations").text) == [*"1320"]


def text_of(browser, path):
    return " ".join(Page(browser.get(path).text).text.split())


def test_history_has_the_names_as_they_were(signed_in, owner, entity_type):
    two, one = (owner.store(entity_type, {"name": n}, key=n).entity_id for n in ("Two", "One"))
    owner.merge(one, two, reason="Same person.")
    owner.correct(two, {"name": "Three"})
    text = text_of(signed_in, f"/entities/{two}/history")
    assert "Merged One into Two Same person." in text
    assert "Facts on One" in text and "Facts on Two" in text


def test_each_element_of_a_set_is_credited_to_its_own_writer(signed_in, owner, agent, entity_type):
    owner.define_schema(entity_type, {"tags": {"strategy": "union"}})
    other = agent("write:*")
    owner.store(entity_type, {"tags": ["red"]}, key="a")
    thing = other.store(entity_type, {"tags": ["wide"]}, key="a").entity_id
    text = text_of(signed_in, f"/entities/{thing}")
    assert "red owner" in text and f"wide {other.whoami().name}" in text


def test_a_reference_to_a_deleted_entity_is_marked(signed_in, owner, entity_type):
    gone = owner.store(entity_type, {"name": "Gone"}, key="a").entity_id
    thing = owner.store(entity_type, {"boss": Reference(gone)}, key="b").entity_id
    assert "Gone deleted" not in text_of(signed_in, f"/entities/{thing}")
    owner.delete(gone)
    assert "Gone deleted" in text_of(signed_in, f"/entities/{thing}")
