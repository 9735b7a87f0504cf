"""The frameworks take seconds to import, and every worker collects every file. So tests and
fixtures import them, and no module here does."""

import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.client.conftest import connect  # noqa: F401
from tests.erasure.conftest import agent, here, owner, sites  # noqa: F401


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture
def saver(owner):  # noqa: F811
    from neotoma.langgraph import NeotomaSaver

    return NeotomaSaver(owner)


@pytest.fixture
def store(owner):  # noqa: F811
    from neotoma.langgraph import NeotomaStore

    return NeotomaStore(owner)


@pytest.fixture
def fast_clock(monkeypatch):
    """Calls a function while this process's writes are stamped five minutes ahead."""
    import time

    from neotoma._client import writes

    class Fast:
        def now_us(self):
            return time.time_ns() // 1000 + 300_000_000

    def call(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(writes, "_CLOCK", Fast())
            return function(*arguments)

    return call
