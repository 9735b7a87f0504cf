"""The commands' spellings, JSON keys, tables and errors."""

import json
import signal
import socket
import subprocess
from datetime import UTC, date, datetime
from decimal import Decimal

import grpc
import pytest

from neotoma import facts
from neotoma.keys import key_path
from neotoma.v1.instance_service_pb2 import GetInfoRequest
from neotoma.v1.instance_service_pb2_grpc import InstanceServiceStub
from tests.harness.programs import INSTALLED

pytestmark = pytest.mark.one_engine

PROGRAM = INSTALLED / "neotoma"


def test_info_and_trust(cli, client):
    info = client.info()
    shown = cli.json("info")
    assert (shown["instance_id"], shown["public_key"], shown["position"]) == (
        (info.instance_id, info.public_key.hex(), info.position)
    )
    assert info.instance_id in cli.text("info")
    assert cli.json("trust")["instance_id"] == info.instance_id


def test_without_a_schema_text_stays_text_and_json_stays_exact(cli, client, entity_type):
    fields = ["zip=00123", "sum=a=b", "big:=9007199254740993", "price:=19.90", 'deep:={"a":[1.10]}']
    entity_id = cli.store(entity_type, *fields, "--key", "k")
    assert cli.json("get", entity_id)["fields"] == {
        "zip": "00123",
        "sum": "a=b",
        "big": 9007199254740993,
        "price": "19.90",
        "deep": {"a": ["1.10"]},
    }
    assert repr(client.get(entity_id).fields["price"]) == "Decimal('19.90')"
    for text in (cli.text("get", entity_id), cli.text("list", entity_type)):
        assert "9007199254740993" in text
        assert "19.90" in text


def test_the_schema_converts_text(cli, client, entity_type):
    types = {"big": "integer", "price": "decimal", "score": "number", "done": "boolean"}
    types |= {"due": "date", "at": "timestamp"}
    tags = {"type": "list", "element_type": "integer", "strategy": "union"}
    client.define_schema(entity_type, types | {"tags": tags})
    entity_id = cli.store(
        *(entity_type, "big=9007199254740993", "price=19.90", "score:=0.1", "done=yes"),
        *('due:="2026-05-01"', "at=2026-05-01T12:00+02:00", "tags=1", "tags=[2,3]", "--new"),
    )
    cli.json("update", entity_id, "--remove", "tags=2")
    assert client.get(entity_id).fields == {
        "big": 9007199254740993,
        "price": Decimal("19.90"),
        "score": 0.1,
        "done": True,
        "due": date(2026, 5, 1),
        "at": datetime(2026, 5, 1, 10, tzinfo=UTC),
        "tags": [1, 3],
    }
    shown = cli.json("get", entity_id)["fields"]
    assert (shown["price"], shown["at"]) == ("19.90", "2026-05-01T10:00:00Z")


def test_conflicts_are_shown_and_update_settles_them(cli, entity_type):
    entity_id = cli.store(entity_type, "city=Ghent", "--key", "k", "--source", "crm")
    backdated = ("city=Porto", "--id", entity_id, "--source", "mail", "--observed-at", "2020-01-01")
    [result] = cli.json("store", entity_type, *backdated)["results"]
    assert (result["created"], result["applied"], result["outranked"]) == (False, [], ["city"])
    [line] = cli.lines("conflicts", entity_type)
    assert line == cli.json("get", entity_id) == cli.json("list", entity_type)
    assert (line["type"], line["deleted"], line["provenance"]["city"]["tier"]) == (
        (entity_type, False, "SIGNED")
    )
    assert [(c["value"], c["writer"], c["source"]) for c in line["conflicts"]["city"]] == [
        ("Ghent", "owner", "crm"),
        ("Porto", "owner", "mail"),
    ]
    assert cli.text("conflicts", entity_type).endswith("1 field in conflict, in 1 entity\n")
    assert cli.text("update", entity_id, "city=Porto").startswith(f"Updated {entity_id}")
    assert cli.lines("conflicts", entity_type) == []


def test_a_cleared_field_is_null_with_its_provenance(cli, entity_type):
    entity_id = cli.store(entity_type, "due=soon", "--key", "k")
    [result] = cli.json("store", entity_type, "due:=null", "--key", "k")["results"]
    shown = cli.json("get", entity_id)
    assert (result["cleared"], shown["fields"]) == (["due"], {"due": None})
    assert shown["provenance"]["due"]["observation_id"] == result["observation_id"]


def test_dry_run_idempotency_key_and_expected_version(cli, entity_type):
    store = ("store", entity_type, "n=1", "--new", "--idempotency-key", entity_type)
    assert cli.text(*store, "--dry-run").startswith("Would create")
    assert [cli.json(*store)["replayed"] for _ in range(2)] == [False, True]
    entity_id = cli.json("list", entity_type)["entity_id"]
    assert "VERSION_MISMATCH" in cli.error("update", entity_id, "n=2", "--expected-version", 0)


def test_bad_input_is_named_and_stores_nothing(cli, client, entity_type):
    client.define_schema(entity_type, {"n": "integer", "at": "timestamp"})
    for arguments, words in [
        (["n=many"], "fields.n: 'many' is not"),
        (["n:=true"], "SCHEMA_VIOLATION"),
        (["at=2026-05-01T09:00"], "no time zone"),
        (["x:=NaN"], "fields.x: 'NaN'"),
        (["x:={"], "not JSON"),
        (["x:=" + "[" * 5000], "too deep"),
        (["x:=" + "9" * 30], "64 bits"),
        (["x=\udcff"], "not valid Unicode"),
        (["x=1", "x=2"], "twice"),
        (["loose"], "NAME=TEXT"),
        (["n=1", "--observed-at", "whenever"], "--observed-at"),
        (["n=1", "--key", "k"], "one way only"),
        (["n=1", "--address", "nowhere"], "HOST:PORT"),
        (["n=1", "--space", "nowhere"], "SPACE_NOT_FOUND"),
    ]:
        assert words in cli.error("store", entity_type, *arguments, "--new")
    assert "NO_IDENTITY" in cli.error("store", entity_type, "n=1")
    assert cli.lines("list", entity_type) == []


def test_text_is_never_markup_or_a_terminal_escape(cli, entity_type):
    text = "[bold]x[/] :smile: \x1b[2J\u202e"
    for source in (text, "other"):
        entity_id = cli.store(
            entity_type, f"note={text}{source}", "--key", text, "--source", source
        )
    for command in (("get", entity_id), ("list", entity_type), ("conflicts", entity_type)):
        shown = cli.text(*command)
        assert r"[bold]x[/] :smile: \x1b[2J\u202e" in shown
        assert "\x1b" not in shown


def test_a_schema_from_options_can_be_shown_and_fed_back(cli, entity_type, tmp_path):
    cli.text(
        *("schema", "define", entity_type, "--field", "price:decimal", "--field", "due:date"),
        *("--field", "size:integer", "--required", "price", "--identity", "price,due", "--strict"),
        *("--set", "price.minimum=0.10", "--set", "size.allowed=1,2"),
    )
    cli.text("schema", "patch", entity_type, "--set", "due.maximum=2030-01-01")
    shown = cli.json("schema", "show", entity_type)
    assert shown["fields"] == {
        "price": {"type": "decimal", "required": True, "minimum": "0.10"},
        "due": {"type": "date", "maximum": "2030-01-01"},
        "size": {"type": "integer", "allowed": [1, 2]},
    }
    file = tmp_path / "schema.json"
    file.write_text(json.dumps(shown))
    cli.text("schema", "define", entity_type + "b", "--file", file)
    [copy] = [line for line in cli.lines("schema", "list") if line["type"] == entity_type + "b"]
    assert copy | {"type": entity_type, "version": shown["version"]} == shown
    assert "minimum=0.10" in cli.text("schema", "show", entity_type)
    assert entity_type in cli.text("schema", "list")
    file.write_text('{"feilds": {}}')
    assert "Unknown key 'feilds'" in cli.error("schema", "define", entity_type, "--file", file)


def test_a_created_key_acts_within_its_grants(cli, entity_type):
    cli.json("key", "create", entity_type, "--allow", f"write:{entity_type}")
    entity_id = cli.store(entity_type, "n=1", "--new", "--as", entity_type)
    assert cli.json("get", entity_id)["provenance"]["n"]["writer"] == entity_type
    assert "NOT_GRANTED" in cli.error("store", "note", "title=x", "--new", "--as", entity_type)


def test_a_refused_key_leaves_nothing_and_replaces_nothing(cli, shared_server, entity_type):
    shared_server.agent(entity_type, "read:*")
    path = key_path(shared_server.data_dir, entity_type)
    before = (sorted(path.parent.iterdir()), path.read_bytes())
    assert "NOT_GRANTED" in cli.error("key", "create", "refused", "--as", entity_type)
    assert "'fly' is not one of" in cli.error("key", "create", "refused", "--allow", "fly:*")
    assert "not a key name" in cli.error("key", "create", "../refused")
    assert "exists" in cli.error("key", "create", entity_type)
    assert (sorted(path.parent.iterdir()), path.read_bytes()) == before


def test_a_printed_token_works_with_bare_stubs(cli, shared_server):
    metadata = [("authorization", f"Bearer {cli.text('token').strip()}")]
    with grpc.insecure_channel(shared_server.address) as channel:
        info = InstanceServiceStub(channel).GetInfo(GetInfoRequest(), metadata=metadata)
    assert info.HasField("position")


def test_watch_resumes_from_a_printed_cursor(cli, entity_type):
    ids = [cli.store(entity_type, "n=1", "--new") for _ in range(3)]
    watch = ("watch", "--type", entity_type, "--from")
    first = cli.json(*watch, "start", "--count", 1)
    assert (first["kind"], first["entity_type"], first["fields_changed"]) == (
        ("facts", entity_type, ["n"])
    )
    rest = cli.lines(*watch, first["cursor"], "--count", 2)
    assert [event["entity_id"] for event in (first, *rest)] == ids


def start(server, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([PROGRAM, *arguments], env=server.env, text=True, **pipes)


def test_watch_flushes_each_line_and_ctrl_c_is_quiet(shared_server, client, entity_type):
    with start(shared_server, "watch", "--type", entity_type) as watcher:
        try:
            assert watcher.stderr.readline().startswith("Watching")
            stored = client.store(entity_type, {"n": 1}, key="k")
            assert stored.entity_id in watcher.stdout.readline()
            watcher.send_signal(signal.SIGINT)
            assert (watcher.wait(), watcher.stderr.read()) == (130, "")
        finally:
            watcher.kill()


def test_a_closed_pipe_is_quiet(shared_server, client, entity_type):
    client.write([facts(entity_type, {"text": "x" * 50_000}, new=True)] * 10)
    with start(shared_server, "list", entity_type, "--json") as lister:
        lister.stdout.readline()
        lister.stdout.close()
        assert lister.stderr.read() == ""


@pytest.mark.parametrize("command", [["info"], ["store", "note", "a=1", "--new"]])
def test_no_server_is_one_line(command):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        ended = subprocess.run(
            [PROGRAM, *command, "--address", address], capture_output=True, text=True
        )
    [line] = ended.stderr.splitlines()
    assert (ended.returncode, ended.stdout) == (1, "")
    assert line.startswith(f"Error: No server answers at {address}")
