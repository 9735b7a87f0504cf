"""Putting an entity right in headless Chromium, and taking that back."""

import re

import pytest
from playwright.sync_api import expect

from neotoma import facts
from tests.harness.browser import NARROW, overflows, press, tab_to


class Person:
    """Before each confirmation, an agent writes another field of the entity."""

    def __init__(self, page, by_keyboard, meddle):
        self.page, self._by_keyboard, self._meddle = page, by_keyboard, meddle
        self.message = page.locator("#message")

    def use(self, control):
        expect(control).to_be_visible()
        assert not overflows(self.page)
        if self._by_keyboard:
            press(control)
        else:
            control.click()

    def follow(self, name, within=None):
        with self.page.expect_navigation():
            self.use((within or self.page.get_by_role("main")).get_by_role("link", name=name))

    def type(self, label, text):
        control = self.page.get_by_label(label)
        if self._by_keyboard:
            tab_to(control)
        control.fill(text)

    def confirm(self, name, report):
        self._meddle()
        button = self.page.get_by_role("button", name=name, exact=True)
        button.click(trial=True)  # Nothing covers it.
        self.use(button)
        expect(self.message).to_contain_text(report)
        expect(self.message).to_be_focused()

    def undo(self):
        self.confirm("Undo", "Undone")

    def undo_from_history(self, deed, name, report):
        self.follow("History")
        self.follow("Undo", self.page.get_by_role("listitem").filter(has_text=deed).first)
        self.confirm(name, report)


@pytest.fixture
def writer(agent):
    return agent("read:*", "write:*")


@pytest.fixture
def ines(writer, owner, entity_type):
    fields = {"name": "text", "city": "text", "age": {"type": "integer", "maximum": 150}}
    owner.define_schema(entity_type, fields | {"email": "text"}, identity=[["email"]])
    card = {"name": "Ines", "city": "Porto", "age": 40, "email": "ines@harbour.example"}
    return writer.store(entity_type, card, key="ines", source="crm").entity_id


@pytest.fixture
def person(request, tab, writer, ines, entity_type):
    """By default with the least to go on: a keyboard, and 390 px."""
    by_keyboard = getattr(request, "param", "keyboard") == "keyboard"
    if by_keyboard:
        tab.set_viewport_size(NARROW)
    visits = iter(range(100))
    return Person(
        tab,
        by_keyboard,
        lambda: writer.store(entity_type, {"visits": next(visits)}, entity_id=ines),
    )


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def test_edit_pin_and_go_back(person, owner, writer, ines, entity_type):
    def city():
        return owner.get(ines).fields["city"]

    page, first_version = person.page, owner.get(ines).version
    page.goto(f"/entities/{ines}")
    person.follow("Edit city")
    person.type("Value", "Lisbon")
    person.type("Reason", "She moved.")
    expect(page.locator("#preview")).to_contain_text("Porto → Lisbon")
    assert city() == "Porto"
    person.confirm("Save", "Changed city of Ines.")
    edit = owner.why(ines, "city").claims[0]
    assert (city(), edit.reason, owner.get(ines).conflicts) == ("Lisbon", "She moved.", {})

    page.goto(f"/entities/{ines}?version={first_version}")
    person.follow("Go back to this city")
    person.confirm("Save", "Changed city")
    assert city() == "Porto"
    person.undo()
    assert city() == "Lisbon"

    page.goto(f"/entities/{ines}/why?field=city")
    person.follow("Pin")
    expect(page.locator("#preview")).to_contain_text("It will be pinned.")
    person.confirm("Save", "Pinned city")
    writer.store(entity_type, {"city": "Faro"}, entity_id=ines)
    assert city() == "Lisbon"
    person.undo_from_history("Corrected", "Retract", "Retracted a claim on Ines.")
    assert city() == "Faro"


@pytest.mark.slow
def test_add_a_field_and_undo_that(person, owner, writer, ines, entity_type):
    page = person.page
    page.goto(f"/entities/{ines}")
    person.type("Another field's name", " desk ")
    page.keyboard.press("Tab")
    writer.store(entity_type, {"age": 41}, entity_id=ines)
    expect(page.get_by_role("button", name="Show changes")).to_be_visible()
    with page.expect_navigation():
        page.keyboard.press("Enter")
    person.follow("Number")
    person.type(re.compile("^Value"), "12")
    expect(page.locator("#preview ins")).to_have_text("12")
    person.confirm("Save", "Added desk to Ines.")
    assert owner.get(ines).fields["desk"] == 12
    person.undo()
    assert "desk" not in owner.get(ines).fields
    expect(row(page, "desk")).to_have_count(0)


@pytest.mark.slow
def test_take_an_outranked_claim_s_value_and_undo_that_later(
    person, owner, writer, ines, entity_type
):
    writer.store(entity_type, {"city": "Faro"}, entity_id=ines, source="crm")
    person.page.goto(f"/entities/{ines}/why?field=city")
    person.follow("Use this", row(person.page, "Porto"))
    expect(person.page.locator("#preview")).to_contain_text("Faro → Porto")
    person.type("Reason", "She came back.")
    person.confirm("Save", "Changed city")
    assert owner.get(ines).fields["city"] == "Porto"
    person.undo_from_history("She came back.", "Retract", "Retracted a claim on Ines.")
    assert owner.get(ines).fields["city"] == "Faro"


@pytest.mark.slow
def test_retract_and_reinstate(person, owner, writer, ines, entity_type):
    claim = writer.store(entity_type, {"city": "Faro"}, entity_id=ines, source="mail")
    page = person.page

    def is_retracted():
        return owner.observation(claim.observation_id).retracted

    page.goto(f"/entities/{ines}/why?field=city")
    person.follow("Retract", row(page, "Faro"))
    expect(row(page, "city").get_by_role("cell")).to_contain_text(["Faro", "Porto"])
    person.type("Reason", "A misread letter.")
    person.confirm("Retract", "Retracted a claim on Ines.")
    assert is_retracted()

    page.goto(f"/entities/{ines}/why?field=city")
    person.follow("Reinstate", row(page, "Faro"))
    person.confirm("Reinstate", "Reinstated a claim on Ines.")
    assert not is_retracted()
    person.undo()
    assert is_retracted()

    person.undo_from_history("Retracted", "Reinstate", "Reinstated")
    assert not is_retracted()
    page.goto(f"/entities/{ines}/history")
    retraction = page.get_by_role("listitem").filter(has_text="A misread letter.")
    expect(retraction).to_contain_text(f"Retracted what {writer.whoami().name} said of Ines")
    expect(retraction).to_contain_text("city Faro")


@pytest.mark.parametrize("person", ["keyboard", "mouse"], indirect=True)
@pytest.mark.slow
def test_delete_and_restore(person, owner, ines, entity_type):
    letter = owner.store(entity_type, {"name": "A letter"}, key="letter").entity_id
    owner.link(letter, "mentions", ines)
    person.page.goto(f"/entities/{ines}")
    person.follow("Delete")
    expect(person.page.get_by_role("link", name="A letter")).to_be_visible()
    person.confirm("Delete", "Deleted Ines.")
    assert owner.get(ines).deleted

    person.follow("Restore")
    person.confirm("Restore", "Restored Ines.")
    assert not owner.get(ines).deleted
    person.undo()
    assert owner.get(ines).deleted
    person.undo_from_history("Deleted", "Restore", "Restored Ines.")
    assert not owner.get(ines).deleted


@pytest.mark.slow
def test_merge_and_unmerge(person, owner, ines, entity_type):
    card = {"name": "I. Calloway", "email": "ines@harbour.example", "phone": "555"}
    twin, page = owner.store(entity_type, card, key="twin").entity_id, person.page

    def are_merged():
        return owner.get(twin).entity_id == ines

    page.goto(f"/entities/{ines}")
    person.follow("This may be the same as I. Calloway")
    person.follow("Compare with I. Calloway")
    expect(row(page, "phone").get_by_role("cell")).to_have_text(["not set", "555", "555"])
    person.confirm("Merge", "Merged I. Calloway into Ines.")
    assert are_merged()
    person.undo()
    assert not are_merged()

    page.goto(f"/entities/{twin}")
    person.undo_from_history("Unmerged", "Merge", "Merged I. Calloway into Ines.")
    assert are_merged()
    person.follow("1 entity merged into it")
    person.follow("Unmerge I. Calloway")
    expect(row(page, "phone").get_by_role("cell")).to_have_text(["555", "not set", "555"])
    person.confirm("Unmerge", "Took I. Calloway out of Ines.")
    assert not are_merged()
    person.undo()
    assert are_merged()


def test_a_refusal_is_shown_beside_its_field_and_what_was_typed_stays(phone, owner, ines):
    phone.goto(f"/entities/{ines}/edit?field=age")
    value, reason = phone.get_by_label("Value"), phone.get_by_label("Reason")
    reason.fill("<b>Birthday</b>")
    for typed, complaint in (("<i>forty</i>", "'<i>forty</i>' is not"), ("410", "150")):
        value.fill(typed)
        reason.press("Enter")
        expect(value).to_have_accessible_description(re.compile(complaint))
        expect(value).to_be_focused()
        expect(value).to_have_value(typed)
    value.fill("41")
    value.press("Enter")
    expect(phone.locator("#message")).to_contain_text("Changed age")
    assert owner.why(ines, "age").claims[0].reason == "<b>Birthday</b>"


def test_an_edit_is_refused_if_its_field_has_changed(tab, owner, writer, ines, entity_type):
    tab.goto(f"/entities/{ines}/edit?field=city")
    value, message = tab.get_by_label("Value"), tab.locator("#message")
    value.fill("Lisbon")
    writer.store(entity_type, {"city": "Faro"}, entity_id=ines, source="crm")
    expect(tab.get_by_role("button", name="Show changes")).to_be_visible()
    value.press("Enter")
    expect(message).to_contain_text("'city' has changed")
    expect(tab.locator("#preview")).to_contain_text("Faro → Lisbon")
    assert owner.get(ines).fields["city"] == "Faro"

    value.press("Enter")
    expect(message).to_contain_text("Changed city")
    # The message outlasts what happens next, until it is dismissed.
    writer.store(entity_type, {"age": 77}, entity_id=ines, source="crm")
    expect(tab.get_by_role("cell", name="77", exact=True)).to_be_visible()
    tab.keyboard.press("Control+z")
    expect(row(tab, "city")).to_contain_text("Faro")
    tab.get_by_role("link", name="Dismiss").click()
    expect(message).to_be_hidden()


def test_an_agent_that_never_stops_writing_does_not_lock_a_person_out(
    tab, owner, keep_writing, ines
):
    tab.goto(f"/entities/{ines}/edit?field=city")
    tab.get_by_label("Value").fill("Lisbon")
    keep_writing("ines", rest_seconds=0)
    tab.keyboard.press("Enter")
    expect(tab.locator("#message")).to_contain_text("Changed city")
    assert owner.get(ines).fields["city"] == "Lisbon"


def test_an_answer_that_is_lost_is_owned_up_to_and_trying_again_acts_once(tab, owner, ines):
    def lose_the_answer(route):
        route.fetch(max_redirects=0)
        route.abort()

    tab.goto(f"/entities/{ines}/delete")
    tab.route("**/delete", lambda r: lose_the_answer(r) if r.request.post_data else r.fallback())
    delete = tab.get_by_role("button", name="Delete")
    press(delete)
    expect(tab.locator("#message")).to_contain_text("may not have been done")
    tab.unroute_all()
    press(delete)
    expect(tab.locator("#message")).to_contain_text("Deleted Ines.")
    assert [entry.kind for entry in owner.history(ines)] == ["facts", "delete"]


def test_a_page_catches_up_once_a_selection_is_cleared(tab, writer, ines, entity_type):
    tab.goto(f"/entities/{ines}")
    tab.get_by_text("Porto").select_text()
    writer.store(entity_type, {"city": "Faro"}, entity_id=ines, source="crm")
    expect(tab.get_by_role("button", name="Show changes")).to_be_visible()
    tab.evaluate("getSelection().empty()")
    expect(row(tab, "city")).to_contain_text("Faro")
    writer.store(entity_type, {"city": "Braga"}, entity_id=ines, source="crm")
    expect(row(tab, "city")).to_contain_text("Braga")


def test_the_slider_reaches_every_version(tab, owner, entity_type):
    written = owner.write([facts(entity_type, {"n": f"<{n}>"}, key="a") for n in range(400)])
    tab.goto(f"/entities/{written.entity_id}")
    slider, value = tab.get_by_role("slider"), tab.locator("td.value")

    def settle(number, stops):
        expect(value).to_have_text(f"<{number}>")
        expect(tab.locator("#steps option")).to_have_count(stops)

    slider.press("Home")
    settle(0, 1 + 50 + 20)
    slider.press("ArrowRight")
    settle(1, 1 + 50 + 20)
    # The last of the near stops, then on from there one by one.
    slider.fill("50")
    settle(50, 1 + 50 + 50 + 20)
    slider.press("ArrowRight")
    expect(value).to_have_text("<51>")
    slider.press("End")
    settle(399, 20 + 50)
