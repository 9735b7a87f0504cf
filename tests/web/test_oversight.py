"""Agents, reverts, lineage, documents and recall, in headless Chromium."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from neotoma import Key, NeotomaError, Turn
from neotoma._client.activity import Period, Tally
from neotoma._protocol.keys import key_path
from neotoma._web.inspector.stretches import Stretch
from neotoma._web.inspector.visit import url
from tests.harness.browser import NARROW, overflows, press
from tests.harness.web import Web
from tests.web.calling import SPACE, http_client

MARKUP = "<img src=/static/mark.svg><script>window.isRun = true</script> **bold**"


@pytest.fixture
def scout(agent):
    client = agent("read:*", "write:*")
    client.name = client.whoami().name
    return client


@pytest.fixture
def damage(owner, scout, entity_type):
    """The scout has changed one entity and made another. Gives a check on both."""
    acme = owner.store(entity_type, {"name": "Acme", "plan": "team"}, key="acme").entity_id
    scout.store(entity_type, {"plan": "free"}, key="acme")
    scout.store(entity_type, {"name": "Spam"}, key="spam")
    return lambda: (owner.get(acme).fields["plan"], owner.count(entity_type))


def link(page, name):
    return page.get_by_role("main").get_by_role("link", name=name)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def use(target, key="Enter"):
    """By keyboard, from where the skip link leads. Each Tab through the sections costs time."""
    target.wait_for()
    target.page.locator("#main").focus()
    press(target, key)


def message(page):
    return page.locator("#message")


def test_choose_a_stretch_revert_it_and_undo_that_by_keyboard(tab, scout, damage, keep_writing):
    keep_writing("bystander", rest_seconds=0.3)
    tab.set_viewport_size(NARROW)
    tab.goto(url("/agents", writer=scout.name))
    # The two writes may be in neighbouring bars.
    bars = tab.locator("svg a")
    for index in range(bars.count()):
        with tab.expect_navigation():
            use(bars.nth(index))
        expect(bars.nth(index)).to_be_focused()
    expect(tab.locator("svg a[aria-current]")).to_have_count(bars.count())
    expect(bars.first).to_have_accessible_name(re.compile(r"\d changes? on "))

    use(link(tab, "Revert this stretch"))
    effects = tab.locator("#effects")
    expect(effects).to_contain_text("plan free becomes team")
    expect(effects).to_contain_text("Spam will no longer exist")
    assert damage() == ("free", 3)
    use(tab.get_by_label("Reason"), "x")
    tab.keyboard.press("Enter")
    expect(message(tab)).to_contain_text("Reverted 2 changes.")
    row = tab.get_by_role("main").get_by_role("listitem").first
    expect(row).to_contain_text(re.compile(rf"in force\s+Everything\s+by {scout.name}"))
    expect(row.locator(".reason")).to_have_text("x")
    assert damage() == ("team", 2)

    press(button(tab, "Undo"))
    expect(row).to_contain_text("Undone by owner")
    assert damage() == ("free", 3)


def test_revert_a_source_on_a_phone_and_undo_it_later(phone, owner, scout, entity_type):
    source = f"{entity_type}/{'w' * 200}?&#"
    kept = scout.store(entity_type, {"n": 1}, key="a", source=source)
    owner.correct(kept.entity_id, {"n": 2})
    scout.store(entity_type, {"m": 1}, key="a", source=source)
    phone.goto("/agents")
    assert not overflows(phone)
    link(phone, f"{entity_type}/").click()
    expect(phone.locator("#figures")).to_contain_text("50% of 2 claims")
    expect(phone.locator("#corrected").get_by_role("listitem")).to_have_count(1)

    # Times in the form are to the second, so the address says where the second write begins.
    since = owner.observation(kept.observation_id).recorded_at + timedelta.resolution
    phone.goto(url("/agents", source=source, since=since.isoformat()))
    phone.get_by_text("Set exact times").click()
    assert not overflows(phone)
    link(phone, "Revert this stretch").click()
    expect(phone.locator("#effects")).to_contain_text("m 1 is removed")
    assert not overflows(phone)
    reverts = len(list(owner.reverts()))
    button(phone, "Revert 1 change").dblclick()
    expect(message(phone)).to_contain_text("Reverted 1 change.")
    assert (owner.get(kept.entity_id).fields, overflows(phone)) == ({"n": 2}, False)
    assert len(list(owner.reverts())) == reverts + 1

    phone.goto("/reverts")
    button(phone, "Undo this revert").first.click()
    expect(message(phone)).to_contain_text("Undid the revert")
    assert owner.get(kept.entity_id).fields == {"m": 1, "n": 2}
    link(phone, "Revert again").first.click()
    expect(phone.locator("#effects")).to_contain_text("m 1 is removed")


def test_exact_times_choose_a_stretch(tab, scout, damage):
    tab.goto(url("/agents", writer=scout.name))
    tab.get_by_text("Set exact times").click()
    tab.get_by_label("Until").fill("2001-02-03T04:05")
    button(tab, "Choose").click()
    expect(tab.locator("#stretch")).to_have_text("Written up to 3 Feb 2001, 04:05")
    expect(link(tab, "Revert this stretch")).to_have_count(0)


def test_a_plan_that_is_out_of_date_says_so(tab, owner, scout, damage, entity_type):
    tab.goto(url("/agents", writer=scout.name))
    link(tab, "Revert everything").click()
    tab.get_by_label("Reason").fill("A bad prompt")
    spam = owner.store(entity_type, {"phone": "555"}, key="spam").entity_id
    button(tab, "Revert 2 changes").click()
    expect(message(tab)).to_contain_text("Nothing was reverted. The plan has changed")
    expect(tab.locator("#resting")).to_contain_text("Is about an entity that one of these began")
    expect(tab.get_by_label("Reason")).to_have_value("A bad prompt")
    assert damage() == ("free", 2)

    # Neither changes what the page shows, and the scout's is after the stretch.
    owner.store(entity_type, {"city": "Porto"}, key="acme")
    scout.store(entity_type, {"name": "Later"}, key="later")
    button(tab, "Revert 2 changes").click()
    expect(message(tab)).to_contain_text("Reverted 2 changes.")
    assert (damage(), owner.get(spam).fields) == (("team", 3), {"phone": "555"})


def test_suspend_an_agent_and_undo_that(phone, scout, keep_writing, entity_type):
    phone.goto("/agents")
    link(phone, scout.name).click()
    expect(phone.get_by_role("main")).to_contain_text("Nothing from this agent")
    keep_writing("b", rest_seconds=0.3)
    use(button(phone, "Suspend"))
    expect(phone.get_by_role("heading", level=1)).to_contain_text("suspended")
    with pytest.raises(NeotomaError, match="suspended"):
        scout.store(entity_type, {"n": 1}, key="a")
    press(button(phone, "Undo"))
    expect(message(phone)).to_contain_text("Resumed")
    scout.store(entity_type, {"n": 1}, key="a")


@pytest.mark.slow
def test_from_a_stale_value_to_its_basis_and_a_revert_of_all_that_rests_on_it(
    phone, owner, entity_type
):
    def store(name, *bases, **fields):
        based_on = [each.observation_id for each in bases]
        return owner.store(entity_type, {"name": name, **fields}, key=name, based_on=based_on)

    quote = store("Quote", store("Bolt", price=10), total=50)
    store("Invoice", quote, due=60)
    store("Bolt", price=12)
    phone.goto(f"/entities/{quote.entity_id}")
    link(phone, "See what is stale").click()
    row = phone.get_by_role("listitem").filter(has_text="total 50")
    expect(row).to_contain_text(re.compile(r"Bolt\s+changed since\s+price 10"))
    assert not overflows(phone)

    use(row.locator(".basis").get_by_role("link", name="Trace it"))
    dependents = phone.locator("#dependents").get_by_role("listitem")
    expect(dependents).to_contain_text(["Directly", "2 steps away"])
    assert not overflows(phone)
    use(link(phone, "Revert this change"))
    resting = phone.locator("#resting").get_by_role("listitem")
    expect(resting.filter(has_text="Invoice")).to_contain_text("stays")
    use(link(phone, "Also revert what is based on it"))
    expect(resting.filter(has_text="Invoice")).to_contain_text("reverted too")
    use(button(phone, "Revert 3 changes"))
    expect(message(phone)).to_contain_text("Reverted 3 changes.")
    assert owner.count(entity_type) == 1
    press(button(phone, "Undo"))
    expect(message(phone)).to_contain_text("Undid the revert")
    assert owner.count(entity_type) == 3

    phone.goto(url(f"/entities/{quote.entity_id}/why", field="total"))
    link(phone, "1 no longer holds").click()
    expect(phone.locator("#bases")).to_contain_text("changed since")


def test_a_search_hit_is_shown_in_its_place_as_text(phone, owner, entity_type):
    word = entity_type.replace("_", "")
    sections = [f"# Part {number}\n\nText {number}." for number in range(80)]
    sections[40] += f" The {word} is returned. {MARKUP} {'w' * 200}"
    owner.add_document("\n\n".join(sections).encode(), name=f"{entity_type}/lease.md")
    phone.goto(url("/search", q=word))
    use(link(phone, "lease.md > Part 40").first)
    here, headings = phone.locator("#here"), phone.get_by_role("heading", level=2)
    expect(here).to_be_in_viewport()
    expect(here).to_contain_text(MARKUP)
    expect(here.locator("mark")).to_have_text([word])
    assert not (overflows(phone) or phone.evaluate("window.isRun") or here.locator("img").count())

    def parts_after(name):
        with phone.expect_navigation():
            link(phone, name).click()
        return [int(text.split()[1]) for text in headings.all_inner_texts()]

    assert parts_after("Earlier") == list(range(6, 36))
    assert parts_after("Back to the place") == list(range(36, 70))
    assert parts_after("Read on") == list(range(70, 80))
    assert parts_after("From the start") == list(range(30))


def test_each_transcript_is_listed_once_and_reads_in_order(tab, owner, entity_type):
    prefix = f"{entity_type}_"
    turns = [
        Turn(f"talk {talk:02}", str(number), MARKUP if number else "Ada", f"Line {number}")
        for talk in range(17)
        for number in range(3)
    ]
    owner.add_turns(turns, type_prefix=prefix)
    tab.goto(url("/documents", type=f"{prefix}turn"))
    expect(link(tab, "talk")).to_have_text([f"talk {talk:02}" for talk in range(15)])
    link(tab, "Next page").click()
    expect(link(tab, "talk")).to_have_text(["talk 15", "talk 16"])
    link(tab, "talk 16").click()
    expect(tab.locator(".reading .text")).to_have_text(["Line 0", "Line 1", "Line 2"])
    expect(tab.locator(".reading strong")).to_have_text(["Ada", MARKUP, MARKUP])


def test_recall_shows_what_an_agent_gets_and_keeps_no_cursor(phone, backend, owner, entity_type):
    def cursors():
        return {file: file.read_text() for file in backend.data_dir.glob("briefings/*")}

    owner.recall()
    before = cursors()
    word = entity_type.replace("_", "")
    owner.store(entity_type, {"name": word, "note": MARKUP}, key="a")
    phone.goto("/recall")
    expect(phone.locator("#recalled")).to_contain_text("Neotoma memory")
    assert before and cursors() == before

    use(phone.get_by_label("What the agent asks"), "End")
    with phone.expect_navigation():
        phone.keyboard.type(f"{word}\n")
    assert phone.locator("#recalled").text_content().strip() == owner.recall(word).text.strip()
    expect(link(phone, word)).to_be_visible()
    assert not overflows(phone)


def test_a_key_is_offered_only_the_reverts_that_it_may_make(
    backend, owner, scout, damage, entity_type
):
    other = scout.store(f"{entity_type}_b", {"n": 1}, key="a")
    owner.revert(owner.plan_revert(observation_ids=[other.observation_id]))
    scout.store(f"{entity_type}_b", {"n": 2}, key="b")
    name, key = f"viewer-{entity_type}", Key.generate()
    key.save(key_path(backend.data_dir, name))
    owner.register_key(name, key.public_key, allow=["read:*"])
    with Web(backend, "--space", SPACE, "--as", name) as web, http_client(web) as browser:
        browser.get(web.link)
        pages = [url("/agents", writer=scout.name), "/reverts"]
        pages.append(f"/observations/{other.observation_id}/lineage")
        for path in pages:
            assert not re.search("/reverts/|Suspend", browser.get(path).text), path
        plan = url("/reverts/plan", writer=scout.name)
        assert browser.get(plan).status_code == 403

        owner.update_grants(name, add=[f"revert:{entity_type}"])
        assert "Revert everything" in browser.get(pages[0]).text
        assert "Revert 2 changes?" in browser.get(plan).text


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/agents?since=soon", "is not a time"),
        ("/agents?until=0001-01-01T00:00%2B05:00", "is not a time"),
        ("/agents?since=2026-02-01&until=2026-01-01", "must end after it begins"),
        ("/agents?writer=nobody", "No writer here is named"),
        ("/agents?source=%00", "NUL"),
        ("/reverts/plan?since=2026-01-01", "Choose an agent, a source or a change"),
        ("/reverts/plan?source=never", "Nothing to revert"),
        ("/recall?tokens=1", "max_tokens"),
    ],
)
def test_a_bad_question_is_told_why(signed_in, path, words):
    assert words in signed_in.get(path).text


def test_a_stretch_in_words_and_how_a_bar_widens_it():
    def at(day, *clock):
        return datetime(2026, 5, day, *clock, tzinfo=UTC)

    assert str(Stretch(at(1), at(2))) == "on 1 May 2026"
    assert str(Stretch(at(1), at(8))) == "from 1 May 2026 to 7 May 2026"
    assert str(Stretch(at(1, 9), at(1, 9, 0, 0, 1))) == "on 1 May 2026, from 09:00:00 to 09:00:01"
    assert str(Stretch(at(1, 23), at(2, 1))) == "from 1 May 2026, 23:00 to 2 May 2026, 01:00"
    bar = Period(at(2), at(3), Tally(1, 0, 1, 0, at(2), at(2)))
    assert not Stretch(at(1), at(2)).meets(bar) and Stretch(at(2, 12), None).meets(bar)
    assert Stretch(at(5), at(6)).widened_to(bar) == Stretch(at(2), at(6))
    assert Stretch(at(5), None).widened_to(bar) == Stretch(at(2), None)
