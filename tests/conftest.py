"""Fixtures for every test, and which tests a run takes.

A test that uses a server runs on each engine, unless `one_engine`. A run that names no folder or
file is the short one, which CI makes: it leaves out what is `slow`, and the engines share the rest.
"""

import functools
import gc
import os
import signal
import sys
import uuid
import zlib
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import quick
from tests.harness.forks import Forks
from tests.harness.postgres import NamedPostgres, Postgres
from tests.harness.programs import MissingProgramError
from tests.harness.server import Server

_ENGINES = ("sqlite", "postgres")
# What is promised to users and to other projects is never held on only one.
_ALWAYS_ON_BOTH = ("tests/promises/", "tests/frameworks/")

# Importing and collecting make many objects and little garbage.
gc.set_threshold(20_000)

# Before anything imports them, so that their assertions explain themselves.
pytest.register_assert_rewrite(
    "tests.fuzz.target",
    "tests.model.checks",
    "tests.peers.nodes",
    "tests.peers.simulation",
    "tests.soak.guarantees",
)

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--postgres-url", help="make the tests' databases in this running Postgres")
    described = "run the main folders, and skip tests that start a process"
    parser.addoption("--quick", action="store_true", help=described)


def pytest_configure(config):
    if config.getoption("quick"):
        config.option.reportchars = "fE"  # Not a line for each of hundreds of skips.
        if config.args_source is config.ArgsSource.TESTPATHS:
            config.args = [f"tests/{folder}" for folder in quick.FOLDERS]
    # A shell starts a background job with SIGINT ignored, which every descendant would inherit.
    # A handler is not inherited, so with one they all start as they would at a terminal.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    items[:] = filter(_is_on_a_wanted_engine, items)
    if config.getoption("quick"):  # These would all be skipped, but slowly.
        items[:] = [item for item in items if _engine_of(item) != "postgres"]
    elif config.args_source is config.ArgsSource.TESTPATHS:
        config.hook.pytest_deselected(items=[i for i in items if not _is_in_the_short_run(i)])
        items[:] = filter(_is_in_the_short_run, items)


def _engine_of(item):
    return item.callspec.params.get("engine") if hasattr(item, "callspec") else None


def _is_on_a_wanted_engine(item):
    mark = item.get_closest_marker("one_engine")
    engine = _engine_of(item)
    return not (mark and engine) or engine in (mark.args or ["sqlite"])


def _is_in_the_short_run(item):
    """A case's name decides its engine, so every run is the same."""
    engine = _engine_of(item)
    if item.get_closest_marker("slow"):
        return False
    if not engine or item.get_closest_marker("one_engine"):
        return True
    case = item.nodeid.replace("sqlite", "").replace("postgres", "")
    return case.startswith(_ALWAYS_ON_BOTH) or engine == _ENGINES[zlib.crc32(case.encode()) % 2]


def _skip_if_a_program_is_missing():
    try:
        return (yield)
    except MissingProgramError as error:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{error} `python3 scripts/test.py` installs it.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_if_a_program_is_missing())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_a_program_is_missing())


def pytest_collection_finish():
    gc.freeze()  # Spares every later collection a walk through all that has been imported.


def pytest_unconfigure():
    gc.freeze()  # The same for those that Python makes as it exits.


@pytest.fixture(scope="session", autouse=True)
def _away_from_real_data(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("NEOTOMA_")]:
            patch.delenv(name)
        patch.setenv("NEOTOMA_DATA_DIR", str(tmp_path_factory.mktemp("default-data")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _processes(request):
    if request.config.getoption("quick"):
        with quick.skipping_at_any_process():
            yield
        return
    with Forks() as forks:
        # On macOS, system libraries may crash a fork that goes on without an exec.
        Server.forks = forks if sys.platform == "linux" else None
        yield


@pytest.fixture(scope="session")
def postgres(request):
    """The cluster that this process's tests share. Leave it running."""
    url = request.config.getoption("postgres_url")
    with NamedPostgres(url) if url else Postgres() as cluster:
        yield cluster


@pytest.fixture
def own_postgres():
    """A cluster that the test may stop, crash and start again."""
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(scope="session", params=_ENGINES)
def engine(request):
    return request.param


@pytest.fixture
def database_url(engine, request):
    """An empty database; None for SQLite."""
    if engine == "sqlite":
        yield None
        return
    cluster = request.getfixturevalue("postgres")
    url = cluster.create_database()
    yield url
    cluster.drop_database(url)


@pytest.fixture
def server(database_url, tmp_path_factory):
    """A server of the test's own. It costs a start, so prefer `shared_server`."""
    with Server(tmp_path_factory.mktemp("server"), database_url) as started:
        yield started
        print(started.log_text())  # Shown if the test failed.


@pytest.fixture(scope="session")
def _shared_server_on(request, tmp_path_factory):
    # Apart from `shared_server`, which pytest tears down whenever the engine changes.
    with ExitStack() as running:

        @functools.cache
        def start(engine):
            url = None
            if engine == "postgres":
                url = request.getfixturevalue("postgres").create_database()
            with quick.allowing_processes():
                return running.enter_context(Server(tmp_path_factory.mktemp("shared"), url))

        yield start


@pytest.fixture(scope="session")
def shared_server(engine, _shared_server_on):
    """One server for many tests. Use your own entity types and key names on it."""
    return _shared_server_on(engine)


@pytest.fixture
def client(shared_server):
    """The owner of `shared_server`."""
    with shared_server.client() as owner:
        yield owner


@pytest.fixture
def entity_type():
    """A type that no other test uses."""
    return f"thing{uuid.uuid4().hex[:12]}"
