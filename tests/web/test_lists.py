"""A type's list, search and Conversations."""

import re

import pytest
from playwright.sync_api import expect

from neotoma import Client, Key, Reference, facts
from neotoma.keys import key_path
from tests.harness.browser import overflows, press
from tests.harness.web import Web
from tests.web.calling import http_client


@pytest.fixture
def invoices(owner, entity_type):
    """Gives the ID of the customer of two."""
    owner.define_schema(entity_type, {"total": "integer", "customer": "reference"})
    acme = owner.store("company", {"name": "Acme"}, key=entity_type).entity_id
    rows = {"Bolts": 30, "Anvils": 200, "Cables": 5}
    owner.write(
        facts(
            entity_type,
            {"title": title, "total": total, "tags": ["new"]}
            | ({"customer": Reference(acme)} if total > 9 else {}),
            key=title.lower(),
        )
        for title, total in rows.items()
    )
    return acme


def test_the_sections_take_one_row_on_a_phone_and_show_the_current_one(phone):
    phone.goto("/peers")
    sections = phone.get_by_role("navigation", name="Sections")
    expect(sections.get_by_role("link", name="Peers")).to_be_in_viewport(ratio=1)
    tops = sections.get_by_role("link").evaluate_all("all => all.map((each) => each.offsetTop)")
    assert len(set(tops)) == 1 and not overflows(phone)


def test_a_list_is_filtered_sorted_and_counted_on_a_phone(phone, owner, entity_type, invoices):
    titles, count = phone.get_by_role("rowheader"), phone.locator("#count")
    phone.goto(f"/types/{entity_type}")
    expect(count).to_have_text("3 entities")
    phone.get_by_label("Sort by").select_option("-title")
    expect(titles).to_have_text(["Cables", "Bolts", "Anvils"])
    expect(phone.get_by_role("main")).to_contain_text("tags can't be sorted. Several values")
    assert not overflows(phone)

    phone.get_by_label("Filter").fill(
        f"customer={invoices[:-22]} and not (total>100 or tags missing)"
    )
    phone.keyboard.press("Enter")
    expect(count).to_have_text("1 match")
    expect(titles).to_have_text(["Bolts"])
    owner.store(entity_type, {"total": 50}, key="anvils")
    expect(titles).to_have_text(["Bolts", "Anvils"])
    expect(count).to_have_text("2 matches")


def test_the_keyboard_sorts_and_a_bad_filter_is_explained(tab, entity_type, invoices):
    tab.goto(f"/types/{entity_type}")
    press(tab.get_by_role("link", name="title"))
    expect(tab.get_by_role("rowheader")).to_have_text(["Anvils", "Bolts", "Cables"])
    for typed, said in [("totl>5", "The nearest is 'total'"), ("total>many", "many")]:
        tab.get_by_label("Filter").fill(typed)
        tab.keyboard.press("Enter")
        expect(tab.locator(".callout")).to_contain_text(said)
        expect(tab.get_by_label("Filter")).to_have_value(typed)


def test_search_answers_as_one_types(tab, owner, entity_type):
    entity_id = owner.store(entity_type, {"name": "Zanzibar Xylophones"}, key="k").entity_id
    tab.goto("/changes")
    tab.keyboard.press("/")
    tab.keyboard.type("xyloph")
    found = tab.get_by_role("main").get_by_role("link", name="Zanzibar Xylophones")
    expect(tab.get_by_role("main")).to_contain_text("“xyloph”")
    expect(found).to_be_visible()
    expect(tab.get_by_role("searchbox")).to_be_focused()
    tab.get_by_role("searchbox").fill(entity_id[:-20])
    expect(tab.get_by_role("listitem").filter(has_text="exact")).to_contain_text("Zanzibar")
    tab.go_back()
    expect(tab.get_by_role("heading", level=1)).to_have_text("Changes")


def test_a_hit_in_a_document_leads_to_its_place(signed_in, owner, entity_type):
    owner.add_document(b"The <b>wombat</b> digs at night.", name=f"{entity_type}.txt")
    assert owner.search("wombat", wait_seconds=60).is_current
    [place] = re.findall(r'href="(/documents/[^"]+)#here"', signed_in.get("/search?q=womb").text)
    assert "digs at night" in signed_in.get(place).text


@pytest.fixture(scope="module")
def crowd(backend):
    """A space past every bound: its owner, and what a key that may only read is shown."""
    backend.client().create_space("crowd")
    with Client(backend.address, space="crowd", data_dir=backend.data_dir) as owner:
        owner.define_schema("row", {"n": {"type": "integer", "indexed": True}})
        for start in (0, 600):
            numbers = range(start, start + 600)
            owner.write(facts("row", {"name": f"r{n}", "n": n}, key=str(n)) for n in numbers)
        for key in ("0", "1"):
            fields = [f"f{number}" for number in range(600)]
            owner.write(facts("wide", dict.fromkeys(fields, s), key=key, source=s) for s in "ab")
        key = Key.generate()
        key.save(key_path(backend.data_dir, "onlooker"))
        owner.register_key("onlooker", key.public_key, allow=["read:*"])
        with Web(backend, "--space", "crowd", "--as", "onlooker") as web, http_client(web) as http:
            http.get(web.link)
            yield owner, lambda path: http.get(path).text
            assert web.log_text() == ""


def test_a_long_list_says_why_it_sorts_only_by_an_index(crowd):
    _, html_of = crowd
    by_name = html_of("/types/row?sort=-name")
    assert "1,000+ entities" in by_name and "It is not sorted by name" in by_name
    assert re.findall(r">r(\d+)<", html_of("/types/row?sort=-n"))[:2] == ["1199", "1198"]
    fewer = html_of("/types/row?sort=-name&where=n<500")
    assert "500 matches" in fewer and re.findall(r">r(\d+)<", fewer)[:2] == ["99", "98"]


def test_many_conflicts_are_counted_to_a_thousand_and_a_reader_gets_no_buttons(crowd):
    _, html_of = crowd
    html = html_of("/conflicts").partition("<main")[2].partition("</main>")[0]
    assert "1,000+" in html and "In use now" in html
    assert "<button" not in html and "Pin my choice" not in html and "Choosing" not in html
    assert "Look further" in html_of("/conflicts?writer=nobody")


@pytest.mark.slow
def test_duplicates_say_how_far_they_looked_and_go_on_from_there(crowd):
    owner, html_of = crowd
    names = "abcdef"
    for entity_type in ("early", "late"):
        rules = [[name] for name in names]
        owner.define_schema(entity_type, dict.fromkeys(names, "integer"), identity=rules)
    for start in (0, 900):
        numbers = range(start, start + 900)
        owner.write(facts("early", dict.fromkeys(names, n), key=str(n)) for n in numbers)
    owner.write(facts("late", {"a": 1}, key=key) for key in "xy")
    first = html_of("/duplicates")
    assert "looked through 10,000" in first and "No duplicates" not in first
    second = html_of(re.search(r'rel="next" href="([^"]+)"', first)[1])
    assert second.count('class="offer"') == 2
    assert "looked through" not in second and "Look further" not in second


def test_a_long_thread_is_listed_once(crowd):
    owner, html_of = crowd
    threads = [owner.send("Hello", to=["owner"], subject=f"thread-{n}") for n in range(12)]
    long = Reference(threads[0].conversation_id)
    for _ in range(2):  # Its messages lie on both sides of the others'.
        owner.write(
            facts("message", {"body": "On", "conversation": long}, new=True) for _ in range(48)
        )
        for thread in threads[2:]:
            owner.send("Again", conversation=thread.conversation_id)
    pages, path = [], ["/conversations"]
    while path:
        html = html_of(path[0])
        pages.append([int(number) for number in re.findall(r"thread-(\d+)", html)])
        path = re.findall(r'rel="next" href="([^"]+)"', html)
    assert pages == [[*range(11, 1, -1), 0], [1]]
