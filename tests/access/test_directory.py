"""The settings that a server holds in memory never stay behind those in the database."""

import asyncio
import threading
from contextlib import closing

import pytest
from sqlalchemy import delete, event, insert
from structlog.testing import capture_logs

from neotoma.keys import OWNER, Key, key_path
from neotoma.signing import bearer_token
from neotoma.v1.access_pb2 import Agent, Policy
from neotoma_server.access.gate import Gate, Rule
from neotoma_server.access.settings import Directory
from neotoma_server.access.tokens import Tokens
from neotoma_server.instance import open_instance
from neotoma_server.store import settings, tables
from tests.access.parties import grant


@pytest.fixture
def database(tmp_path):
    with closing(open_instance(tmp_path, None).database) as opened:
        yield opened


def change(database, statement=None):
    """Returns the settings' new version."""
    with database.writing() as connection:
        if statement is not None:
            connection.execute(statement)
        settings.record_change(connection, "default", "owner", "changed", "something")
        version = settings.version(connection)
        connection.commit()
    return version


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def test_a_refresh_is_not_lost_when_the_one_before_it_is_cancelled(database):
    async def story():
        directory, release = Directory(database), threading.Event()
        busy = asyncio.create_task(database.read_urgently(release.wait))
        abandoned = asyncio.create_task(directory.refresh())
        version = change(database)
        waiting = asyncio.create_task(directory.refresh())
        await asyncio.sleep(0)
        abandoned.cancel()
        release.set()
        await asyncio.gather(busy, waiting)
        assert directory.settings.version == version

    asyncio.run(story())


def test_following_goes_on_after_settings_that_could_not_be_loaded(database):
    damaged = {"space": "default", "kind": "Agent", "name": "damaged"}

    async def story(logs):
        directory = Directory(database)
        change(database, insert(tables.settings).values(**damaged, definition=b"\xff"))
        following = asyncio.create_task(directory.follow())
        await until(lambda: logs or following.done())
        assert not following.done()
        version = change(database, delete(tables.settings).filter_by(**damaged))
        await until(lambda: directory.settings.version == version)

    with capture_logs() as logs:
        asyncio.run(story(logs))
    assert logs[0]["event"] == "settings not loaded"


def test_a_key_is_looked_for_once_and_its_later_calls_need_no_query(database, tmp_path):
    def define(name, setting):
        with database.writing() as connection:
            settings.define(connection, "default", name, setting, "owner", "changed")
            connection.commit()

    owner, newcomer = Key.load(key_path(tmp_path, OWNER)), Key.generate()
    keys = (owner, newcomer, Key.generate())
    tokens = [f"Bearer {bearer_token(key, 'instance', 600)}" for key in keys] + [None]
    queries = []

    async def story():
        directory = Directory(database)
        gate = Gate(Tokens("instance"), directory, max_streams=1)
        define("task", Policy(entity_type="task", guest_mode="GUEST_MODE_READ_ONLY"))
        await directory.refresh()
        agent = Agent(name="new", public_key=newcomer.public_key, status="KEY_STATUS_ACTIVE")
        agent.grants.append(grant("read:*"))
        define(agent.name, agent)
        for is_cold in (True, False):
            queries.clear()
            names = [
                (await gate.admit(Rule.READER_OR_GUEST, token, "", lambda: "")).name
                for token in tokens
            ]
            assert names == ["owner", "new", "guest:anonymous", "guest:anonymous"]
            assert bool(queries) == is_cold

    event.listen(database.engine, "before_cursor_execute", lambda *query: queries.append(query))
    asyncio.run(story())
