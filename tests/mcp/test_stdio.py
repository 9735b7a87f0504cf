"""Hosts that each run `neotoma mcp`, as `mcp-setup` told them to, with no server running."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from neotoma import Key
from neotoma._client.connection import pin_path, write_pin
from neotoma._protocol.keys import postgres_mark
from tests.cli.conftest import Cli
from tests.harness.ports import LOOPBACK, free_port
from tests.harness.server import Server
from tests.mcp.hosts import NEW, OLD, Host, over_stdio, uri
from tests.mcp.spelt import HELLO, NUMBERS, READY, storing_numbers

pytestmark = pytest.mark.filterwarnings("ignore:resources/")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "it's $HOME" / "data"


@pytest.fixture
def address():
    return f"{LOOPBACK}:{free_port()}"


@pytest.fixture
def cli(folder, address, capsys, monkeypatch):
    monkeypatch.setenv("NEOTOMA_ADDRESS", address)
    monkeypatch.setenv("NEOTOMA_DATA_DIR", str(folder))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    cli = Cli(capsys)
    yield cli
    cli.text("mcp-stop")


@pytest.mark.slow
def test_two_hosts_start_one_server_and_share_its_state(cli, folder, address, portal):
    with Server(folder.parent, port=int(address.rpartition(":")[2])):
        entries = [cli.json("mcp-setup", name)["server"] for name in ("claude-code", "cursor")]
        assert cli.json("mcp-stop") == {"stopped": False}  # It is somebody else's.

    with ExitStack() as hosts:
        with ThreadPoolExecutor() as pool:
            starting = [
                pool.submit(Host, portal, over_stdio, entry, mode=mode)
                for entry, mode in zip(entries, (NEW, OLD), strict=True)
            ]
        claude, cursor = (hosts.enter_context(each.result()) for each in starting)
        assert (claude.sdk.protocol_version, cursor.sdk.protocol_version) == (
            "2026-07-28",
            "2025-11-25",
        )
        ada = claude.store("contact", {"email": "ada@example.com", "serial": 9007199254740993})

        claude.subscribe(ada)
        assert cursor.store("contact", {"email": "ADA@example.com", "city": "Turin"}) == ada
        assert claude.next_update() == uri(ada)
        cursor.subscribe(ada)
        claude.call("update", id=ada, fields={"phone": "007"})
        assert cursor.next_update() == uri(ada)

        read = cursor.read(ada)
        writers = {name: each["by"] for each in read["provenance"] for name in each["fields"]}
        assert (writers["city"], writers["phone"]) == ("cursor", "claude-code")
        assert read["fields"]["serial"] == 9007199254740993

    [log] = folder.glob("server-*.log")
    assert log.read_text().count("Neotoma is listening") == 1
    assert "Cannot listen" not in log.read_text()
    assert cli.json("get", ada)["provenance"]["city"]["tier"] == "SIGNED"  # It outlives the hosts.
    server = psutil.Process(int(log.with_suffix(".pid").read_text()))
    assert server not in psutil.Process().children(recursive=True)
    assert cli.json("mcp-stop") == {"stopped": True}
    assert "No server answers" in cli.error("info")


@pytest.mark.one_engine
def test_numbers_are_stored_as_they_were_spelt(shared_server, entity_type):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["neotoma", "mcp"], env=shared_server.env, **pipes) as serving:
        lines = HELLO, READY, "not JSON", storing_numbers(entity_type)
        print(*lines, sep="\n", file=serving.stdin, flush=True)
        reply = next(line for line in serving.stdout if json.loads(line).get("id") == 2)
        assert "observation_id" in reply
        serving.stdin.close()
        assert serving.wait(60) == 0
    [stored] = shared_server.client().list(entity_type)
    assert {name: str(value) for name, value in stored.fields.items()} == NUMBERS


def test_nothing_starts_in_place_of_another_instance(cli, folder, address):
    write_pin(pin_path(folder, address), "an instance in a container")
    assert "No server answers" in cli.error("mcp-setup", "cursor")
    Key.generate().save(folder / "instance.pem")
    assert "No server answers" in cli.error("mcp-setup", "cursor")
    assert not list(folder.glob("server-*"))


@pytest.mark.one_engine("postgres")
def test_nothing_starts_on_sqlite_in_place_of_postgres(cli, shared_server, monkeypatch):
    monkeypatch.setenv("NEOTOMA_DATA_DIR", str(shared_server.data_dir))
    assert "No server answers" in cli.error("mcp-setup", "cursor")
    assert postgres_mark(shared_server.data_dir).exists()
    assert not list(shared_server.data_dir.glob("server-*"))


def test_nothing_starts_when_told_not_to(cli, folder):
    assert "No server answers" in cli.error("mcp-setup", "cursor", "--no-start")
    assert cli.json("mcp-stop") == {"stopped": False}
    assert not folder.exists()


def test_a_server_that_cannot_start_says_why(cli, folder):
    folder.mkdir(parents=True)
    (folder / "restore-unfinished").touch()
    assert "was cut off" in cli.error("mcp-setup", "cursor")
