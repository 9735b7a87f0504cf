"""The inspector in headless Chromium, on the records of examples/studio.py."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.harness.programs import ROOT, find_program
from tests.harness.server import Server
from tests.harness.web import Web


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    find_program("chromium")
    with Server(tmp_path_factory.mktemp("studio")) as server:
        subprocess.run([sys.executable, ROOT / "examples/studio.py"], env=server.env, check=True)
        yield server


@pytest.fixture(scope="module")
def studio_web(studio):
    with Web(studio) as web:
        yield web
        assert web.log_text() == ""


@pytest.fixture
def page(tab_on, studio_web):
    return tab_on(studio_web)


def open_without_reloads(page, path):
    """Gives a check that the page has not been loaded again."""
    page.goto(path)
    expect(page.get_by_role("button", name="Live")).to_be_visible()
    page.evaluate("window.isTheSame = true")
    return lambda: page.evaluate("window.isTheSame")


def row(page, field):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=field, exact=True))


@pytest.mark.slow
def test_find_an_entity_go_back_a_version_and_trace_a_field_to_its_source(page):
    open_without_reloads(page, "/")
    page.keyboard.press("/")
    page.keyboard.type("calloway\n")
    page.get_by_role("link", name="Inés Calloway").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Inés Calloway")
    for text in ("Lisbon", "mail-reader", "signed", "inbox"):
        expect(row(page, "city")).to_contain_text(text)

    slider = page.get_by_role("slider")
    slider.press("ArrowLeft")
    expect(row(page, "title")).to_contain_text("Editor")
    slider.press("ArrowLeft")
    expect(row(page, "city")).to_contain_text("Porto")
    page.get_by_role("link", name="Compare with latest").click()
    city = page.get_by_role("row").filter(has_text="city")
    expect(city.get_by_role("cell")).to_contain_text(["Porto", "Lisbon"])

    city.get_by_role("link", name="inbox").click()
    with page.expect_download() as started:
        page.get_by_role("link", name="Download").click()
    assert started.value.suggested_filename == "new-address.eml"
    assert b"We have moved to Lisbon." in started.value.path().read_bytes()


def test_another_client_s_write_appears_as_text_without_a_reload(page, studio):
    is_the_same = open_without_reloads(page, "/changes")
    title = "<img src=/static/mark.svg> Order <b>paper</b>"
    studio.agent("buyer", "write:task").store("task", {"title": title}, new=True)
    newest = page.get_by_role("main").get_by_role("listitem").first
    expect(newest).to_contain_text(title)
    expect(newest).to_contain_text("buyer")
    assert is_the_same()


def test_long_text_does_not_widen_a_narrow_screen(page, studio):
    word = "w" * 300
    for source in (word, "other"):
        stored = studio.client().store("wide", {word: word + source}, key=word, source=source)
    home, size = f"/entities/{stored.entity_id}", page.viewport_size
    page.set_viewport_size({"width": 360, "height": 640})
    for path in (home, f"{home}/diff", f"/conflicts?entity={stored.entity_id}", "/types/wide"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    page.set_viewport_size(size)


@pytest.mark.slow
def test_the_page_says_that_the_server_is_down_and_recovers(page, studio):
    is_the_same = open_without_reloads(page, "/types/project")
    studio.kill()
    expect(page.locator("#notice")).to_contain_text("server is not answering")
    studio.start()
    studio.client().store("project", {"name": "Autumn catalogue"})
    expect(page.get_by_role("link", name="Autumn catalogue")).to_be_visible()
    expect(page.locator("#notice")).to_be_empty()
    assert is_the_same()

    studio.kill()
    page.goto("/keys")
    expect(page.get_by_role("heading", level=1)).to_have_text("The server is not answering")
    studio.start()
    expect(page.get_by_role("rowheader", name="bookkeeper")).to_be_visible()
