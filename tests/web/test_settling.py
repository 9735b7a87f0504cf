"""Working through the Conflicts page, in headless Chromium."""

from decimal import Decimal

import pytest
from playwright.sync_api import expect

from neotoma import Reference, facts
from neotoma._web.inspector.differences import differences
from tests.harness.browser import NARROW, overflows, press
from tests.harness.web import Web


def disagree(client, entity_type, key="k", **values):
    """Each field's values come from sources of their own, and the last wins."""
    drafts = [
        facts(entity_type, {field: value}, key=key, source=f"site{number}", locator=f"row {number}")
        for field, rivals in values.items()
        for number, value in enumerate(rivals)
    ]
    return client.write(drafts).entity_id


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_choice_cites_its_claim_while_an_agent_writes_another_field(
    tab, owner, keep_writing, entity_type
):
    entity_id = disagree(owner, entity_type, **{"home\r\ncity": ["Porto", "Faro"]})
    keep_writing("k")
    tab.goto(f"/conflicts?type={entity_type}")
    button(tab, "Use this: Porto").click()
    expect(tab.locator("#message")).to_contain_text("as “Porto”")
    settled = owner.get(entity_id)
    cited = settled.provenance["home\r\ncity"]
    assert (settled.fields["home\r\ncity"], settled.conflicts) == ("Porto", {})
    assert (cited.source, cited.locator) == ("site0", "row 0")

    button(tab, "Undo").click()
    expect(button(tab, "Keep this: Faro")).to_be_visible()
    assert len(owner.get(entity_id).conflicts["home\r\ncity"]) == 2


def test_a_claim_that_the_page_has_not_shown_is_not_settled_unseen(tab, owner, entity_type):
    entity_id = disagree(owner, entity_type, city=["Porto", "Faro"])
    tab.goto(f"/conflicts?entity={entity_id}")
    owner.store(entity_type, {"city": "Braga"}, key="k")
    button(tab, "Use this: Porto").click()
    expect(tab.locator("#message")).to_contain_text("has changed since")
    expect(button(tab, "Keep this: Braga")).to_be_visible()
    assert len(owner.get(entity_id).conflicts["city"]) == 3


def test_a_second_tap_settles_nothing_and_any_choice_is_undone_later(phone, owner, entity_type):
    entity_id = disagree(owner, entity_type, a=["a0", "a1"], b=["b0", "b1"], c=["c0", "c1"])
    phone.goto(f"/conflicts?type={entity_type}")
    assert not overflows(phone)
    button(phone, "Use this: a0").scroll_into_view_if_needed()
    box = button(phone, "Use this: a0").bounding_box()
    # The page's time stands still, so the taps are 600 ms apart however slow the machine.
    spot = box["x"] + 20, box["y"] + 10
    phone.evaluate("window.wait = setTimeout; setTimeout = (f, ms) => ms > 600 || wait(f, ms)")
    phone.mouse.click(*spot)
    expect(phone.locator("#count")).to_have_text("2")
    phone.mouse.click(*spot)
    phone.reload()
    assert list(owner.get(entity_id).conflicts) == ["b", "c"]

    button(phone, "Use this: b0").click()
    expect(phone.locator("#count")).to_have_text("1")
    phone.goto(f"/entities/{entity_id}/history")
    phone.get_by_role("listitem").filter(has_text="a0").first.get_by_text("Undo").click()
    phone.get_by_role("main").get_by_role("button").click()
    expect(phone.locator("#message")).to_contain_text("Retracted")
    assert list(owner.get(entity_id).conflicts) == ["a", "c"]


def test_the_keyboard_goes_on_to_the_next_conflict(tab, owner, keep_writing, entity_type):
    entity_id = disagree(owner, entity_type, a=["a0", "a1"], b=["b0", "b1"], c=["c0", "c1"])
    keep_writing("k", rest_seconds=0.3)
    tab.set_viewport_size(NARROW)
    tab.goto(f"/conflicts?type={entity_type}")
    press(tab.get_by_label("Pin my choice").nth(1), "Space")
    press(button(tab, "Use this: b0"))
    expect(tab.locator("#message")).to_contain_text("Pinned b of k as “b0”")
    expect(tab.locator(".dispute", has_text="c0")).to_be_focused()
    owner.store(entity_type, {"b": "later"}, key="k", source="other")
    assert owner.get(entity_id).fields["b"] == "b0"
    tab.keyboard.press("Control+z")
    expect(button(tab, "Keep this: later")).to_be_visible()


def test_a_pinned_field_and_one_key_of_a_map_are_settled(tab, owner, entity_type):
    owner.define_schema(entity_type, {"phones": {"type": "map", "strategy": "map"}})
    entity_id = disagree(owner, entity_type, phones=[{"a": 1, "b": 3}, {"a": 2, "b": 4}])
    owner.correct(entity_id, {"city": "Lisbon"})
    file = owner.upload_source(entity_type.encode()).source_id
    owner.store(entity_type, {"city": "Faro"}, key="k", source="crm", source_id=file)
    tab.goto(f"/conflicts?type={entity_type}")
    for value in ("Faro", "1"):
        press(button(tab, f"Use this: {value}"))
        expect(tab.locator("#message")).to_contain_text(f"“{value}”")
    settled = owner.get(entity_id)
    assert settled.fields == {"city": "Faro", "phones": {"a": 1, "b": 4}}
    assert [claim.map_key for claim in settled.conflicts["phones"]] == ["b", "b"]
    assert (settled.provenance["city"].kind, settled.provenance["city"].source_id) == (
        "correction",
        file,
    )


def test_conflicts_are_counted_filtered_and_paged(phone, owner, agent, entity_type):
    rival = agent(f"write:{entity_type}")
    for key in range(7):
        disagree(owner, entity_type, f"k{key}", city=["Porto", "Faro"], zip=[1, 2])
    rival.store(entity_type, {"zip": 3}, key="k3")
    phone.goto("/conflicts")
    phone.get_by_label("Type").select_option(entity_type)
    expect(phone.locator("#count")).to_have_text("14")
    phone.get_by_role("link", name="Next page").click()
    expect(phone.locator(".dispute")).to_have_count(2)
    phone.get_by_label("Field").select_option(label="zip (7)")
    expect(phone.locator(".dispute")).to_have_count(7)
    phone.get_by_label("Writer").select_option(rival.whoami().name)
    expect(phone.locator("#count")).to_have_text("1")
    button(phone, "Keep this: 3").click()
    expect(phone.get_by_role("heading", name="No such conflicts")).to_be_visible()
    expect(phone.get_by_label("Field")).to_have_value("zip")


def test_values_that_look_the_same_show_how_they_differ(tab, owner, entity_type):
    long = "All work and no play. " * 40
    namesakes = [owner.store(entity_type, {"name": "Acme"}, key=key).entity_id for key in "xy"]
    disagree(
        owner,
        entity_type,
        body=[long + "Yes", long + "No"],
        n=[5, "5"],
        price=[Decimal("1.5"), "1.5"],
        spaced=["Ada ", "Ada"],
        employer=list(map(Reference, namesakes)),
    )
    tab.goto(f"/conflicts?type={entity_type}")
    for dispute in tab.locator(".dispute").all():
        one, other = (
            text.split("\n")[:3] for text in dispute.locator(".sides > li").all_inner_texts()
        )
        seen = [[line for line in side if "claim" not in line] for side in (one, other)]
        assert seen[0] != seen[1]
    expect(tab.locator("mark")).to_have_text(["No", "Yes", "", "␣"])
    button(tab, "Use this: 5 (a number)").click()
    expect(tab.locator("#count")).to_have_text("4")
    assert owner.lookup("k", entity_type)[0].fields["n"] == 5


@pytest.mark.parametrize(
    ("values", "marked", "note"),
    [
        (["7:10 a.m.", "7:16 a.m."], None, ""),
        (["Ad\u0430", "Ada"], "\u0430", "with cyrillic small letter a"),
        (["a\u200bb", "ab"], "□", "with zero width space"),
        (["e\u0301", "é"], "e\u0301", "with combining acute accent"),
        (["a\nb", "a b"], "↵", "with line break"),
        ([["5"], [5]], '"5"', ""),
        (["x" * 500 + "1", "other", "x" * 500 + "2"], "1", ""),
        (["as before, " * 9 + "190 days", "as before, " * 9 + "130 days"], "190", ""),
        (["cleared", None], None, "text"),
    ],
)
def test_only_what_is_easy_to_miss_is_marked(values, marked, note):
    first = differences(values)[0]
    assert (first.parts and first.parts[1], first.note) == (marked, note)


@pytest.mark.one_engine
def test_a_choice_that_does_not_get_through_says_so(tab_on, server, entity_type):
    entity_id = disagree(server.client(), entity_type, city=["Porto", "Faro"])
    with Web(server) as web:
        tab = tab_on(web)
        tab.goto("/conflicts")
        server.kill()
        button(tab, "Use this: Porto").click()
        expect(tab.locator("#message")).to_contain_text("server is not answering")
        server.start()
        expect(tab.locator("#notice")).to_be_empty()
        button(tab, "Use this: Porto").click()
        expect(tab.locator("#message")).to_contain_text("Settled city")
    assert server.client().get(entity_id).fields == {"city": "Porto"}
