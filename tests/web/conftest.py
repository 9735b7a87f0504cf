"""One `neotoma web` for most tests, on a space of its own. The engine cannot matter to a client."""

import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from neotoma import Client, Key
from tests.harness.browser import NARROW, WIDE, headless_browser, running_loop
from tests.harness.programs import find_program
from tests.harness.web import Web
from tests.web.calling import FRIENDLY_HOST, FRIENDLY_SITE, SPACE, http_client


@pytest.fixture(scope="session")
def backend(_shared_server_on):
    server = _shared_server_on("sqlite")
    server.client().create_space(SPACE)
    return server


@pytest.fixture(scope="session")
def web(backend):
    allowed = ["--allow-host", FRIENDLY_HOST, "--allow-origin", FRIENDLY_SITE]
    with Web(backend, "--space", SPACE, *allowed) as started:
        yield started


@pytest.fixture(autouse=True)
def _nothing_is_logged(web):
    """Whatever a test sends, no exception may escape."""
    before = web.log_text()
    yield
    assert web.log_text() == before


@pytest.fixture(scope="session")
def owner(backend):
    with Client(backend.address, space=SPACE, data_dir=backend.data_dir) as client:
        yield client


@pytest.fixture
def agent(backend, owner):
    """Gives the client of a new key with these grants."""

    def register(*grants):
        name, key = f"agent-{uuid.uuid4().hex[:8]}", Key.generate()
        owner.register_key(name, key.public_key, allow=list(grants))
        client = Client(backend.address, key=key, space=SPACE, data_dir=backend.data_dir)
        return clients.enter_context(client)

    with ExitStack() as clients:
        yield register


@pytest.fixture
def keep_writing(agent, entity_type):
    """Starts an agent that writes one field of the entity with this key, until the test ends."""
    is_over, runs = threading.Event(), []

    def write(client, key, rest_seconds):
        for beat in range(1, 2000):
            if is_over.wait(rest_seconds):
                return
            client.store(entity_type, {"beat": beat}, key=key)

    def start(key, rest_seconds=0.02):
        client = agent(f"write:{entity_type}")
        client.store(entity_type, {"beat": 0}, key=key)
        runs.append(pool.submit(write, client, key, rest_seconds))

    with ThreadPoolExecutor() as pool:
        yield start
        is_over.set()
    for run in runs:
        run.result()


@pytest.fixture
def stranger(web):
    with http_client(web) as client:
        yield client


@pytest.fixture
def api(web, owner):
    with http_client(web, owner.token()) as client:
        yield client


@pytest.fixture
def signed_in(web):
    """As a browser that has used the link."""
    with http_client(web) as client:
        client.get(web.link)
        yield client


@pytest.fixture(scope="session")
def _chromium():
    """One for the process, with its loop and a tab for each `neotoma web`."""
    with ExitStack() as running:
        with running_loop(None):
            browser = running.enter_context(headless_browser(find_program("chromium")))
            loop = asyncio.get_running_loop()
        yield browser, loop, {}
        with running_loop(loop):
            running.close()


@pytest.fixture
def tab_on(_chromium):
    """Gives a wide tab that is signed in to a `Web`. A script's error fails the test."""
    browser, loop, tabs = _chromium
    used, errors = set(), []

    def note(error):
        errors.append(error)

    def tab_of(web):
        if web not in tabs:
            tabs[web] = browser.new_page(base_url=web.url, reduced_motion="reduce")
            tabs[web].request.get(web.link, max_redirects=0)
        if tabs[web] not in used:
            used.add(tabs[web])
            tabs[web].set_viewport_size(WIDE)
            tabs[web].on("pageerror", note)
        return tabs[web]

    with running_loop(loop):
        yield tab_of
        for tab in used:
            tab.remove_listener("pageerror", note)
            tab.unroute_all()
            tab.goto("about:blank")  # Or it would follow other tests' writes.
    assert errors == []


@pytest.fixture
def tab(tab_on, web):
    """On the space of `owner`. For the keyboard, see `press` in tests.harness.browser."""
    return tab_on(web)


@pytest.fixture
def phone(tab):
    tab.set_viewport_size(NARROW)
    return tab
