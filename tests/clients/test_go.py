"""The Go client: its own tests against a real server, its linters, and its module."""

import json
import re
import shlex
import subprocess
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pytest

from neotoma import TALK_GRANTS
from neotoma.pins import pin_path
from neotoma_server import certificates
from neotoma_server.core import limits as server_limits
from tests.harness.go import MODULE, MODULE_PATH, agent_command, benchmark_command, go
from tests.harness.programs import ROOT
from tests.harness.server import Server

# The first test to run also downloads and compiles.
pytestmark = pytest.mark.timeout(600)

# These try the client's own checks, and its connection.
ALIKE_ON_ANY_ENGINE = ("batches_test.go", "connection_test.go", "input_test.go", "vectors_test.go")

# Runs the README's fragments, each in a block of its own.
FRAGMENTS = """package main
import ("context"; "errors"; "fmt"; "os"; "strings"; "%(module)s"; pb "%(module)s/neotomav1")
func init() {
    ctx := context.Background()
    client, err := neotoma.Connect(ctx, neotoma.Config{})
    check(err)
    {%(blocks)s}
}
"""


def run(command, environment, cwd=None):
    return subprocess.run(
        command, env=environment, cwd=cwd, input="", capture_output=True, text=True, timeout=200
    )


def output_of(command, environment, cwd=None):
    ended = run(command, environment, cwd)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@contextmanager
def agent(server, key, entity_type):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = agent_command(key, entity_type)
    with subprocess.Popen(command, env=server.env, text=True, **pipes) as process:

        def ask(**command):
            print(json.dumps(command), file=process.stdin, flush=True)
            reply = process.stdout.readline()
            return json.loads(reply) if reply else process.stderr.read()

        try:
            assert process.stdout.readline() == '{"ready":true}\n', process.stderr.read()
            yield ask
        finally:
            process.kill()


@pytest.fixture(scope="session")
def suite(tmp_path_factory):
    program = tmp_path_factory.mktemp("go") / "suite"
    go("test", "-c", "-vet=off", "-o", program)
    return program


def test_its_own_suite(suite, shared_server, engine):
    place = {"ADDRESS": shared_server.address, "DATA_DIR": str(shared_server.data_dir)}
    environment = {f"TEST_SERVER_{name}": text for name, text in place.items()}
    command = [suite, "-test.v", "-test.timeout=180s"]
    if engine != "sqlite":
        sources = "".join((MODULE / name).read_text() for name in ALIKE_ON_ANY_ENGINE)
        command.append(f"-test.skip=^({'|'.join(re.findall(r'func (Test[^(]+)', sources))})$")
    report = output_of(command, environment, MODULE)
    assert "--- PASS" in report
    assert "--- SKIP" not in report


def test_it_passes_gofmt_and_vet():
    gofmt = Path(go("env", "GOROOT").strip()) / "bin/gofmt"
    assert output_of([gofmt, "-s", "-l", MODULE], None) == ""
    go("vet", "./...")


def test_its_limits_are_the_servers():
    stated = {
        re.sub("(?=[A-Z])", "_", name).upper(): int(number)
        for name, number in re.findall(r"(\w+) += (\S+)", (MODULE / "limits.go").read_text())
    }
    assert stated == {name: getattr(server_limits, name) for name in stated}
    assert "MAX_WRITE_BYTES" in stated


@pytest.mark.one_engine
@pytest.mark.slow
def test_the_readme_runs_in_a_project_that_installed_the_module(server, tmp_path):
    readme = (MODULE / "README.md").read_text()
    example, *fragments = re.findall(r"^```go\n(.*?)^```", readme, re.M | re.S)
    assert example in (MODULE / "examples/tasks/main.go").read_text()
    project = tmp_path / "project"
    project.mkdir()
    (project / "main.go").write_text(example)
    blocks = "}\n{".join(fragments)
    (project / "more.go").write_text(FRAGMENTS % {"module": MODULE_PATH, "blocks": blocks})

    go("mod", "init", "example.com/tasks", cwd=project)
    install = re.search(r"^```sh\n(.*?)^```", readme, re.M | re.S)[1].replace("\\\n", "")
    for line in install.replace("PATH/TO/CHECKOUT", shlex.quote(str(ROOT))).splitlines():
        go(*shlex.split(line, comments=True)[1:], cwd=project)
    go("build", cwd=project)

    server.agent("builder", *TALK_GRANTS)
    assert output_of([project / "tasks"], server.env, project).splitlines() == [
        *re.findall(r"(?:Println|Stdout).*// (.*)", blocks),
        "open 19.90 TIER_SIGNED",
        "done 19.90 TIER_SIGNED",
    ]


@pytest.mark.one_engine
def test_messages_and_their_cursor_file_pass_between_go_and_python(
    shared_server, entity_type, tmp_path
):
    name, file = entity_type, tmp_path / "cursor"
    same_agent = shared_server.agent(name, *TALK_GRANTS, f"read:{entity_type}")
    other = shared_server.agent(f"{name}.other", *TALK_GRANTS)

    def receive_in_python(count):
        with same_agent.watch_inbox(cursor_file=file, timeout=30) as inbox:
            return [message.body for message in islice(inbox, count)]

    with agent(shared_server, name, entity_type) as ask:
        options = {"To": [f"{name}.other"], "IdempotencyKey": "once"}
        asked = ask(send="Ship it?", options=options)["message_id"]
        again = same_agent.send("Ship it?", to=options["To"], idempotency_key="once")
        assert (again.message_id, again.replayed) == (asked, True)
        assert [(each.sender, each.body) for each in other.inbox()] == [(name, "Ship it?")]

        for round in ("backlog", "live"):
            bodies = [f"{round} {number}" for number in range(4)]
            for body in bodies:
                other.send(body, reply_to=asked)
            received = ask(receive=1, cursorFile=str(file))["bodies"] + receive_in_python(2)
            assert received + ask(receive=1, cursorFile=str(file))["bodies"] == bodies

        with same_agent.watch_inbox(cursor_file=file):
            assert "Another consumer is using" in ask(receive=1, cursorFile=str(file))


@pytest.mark.one_engine
def test_a_watch_and_briefings_go_on_where_python_stopped(shared_server, entity_type, tmp_path):
    owner = shared_server.agent(entity_type, f"read:{entity_type}", f"write:{entity_type}")
    file, first = tmp_path / "cursor", owner.store(entity_type, {"name": "Ada"}, key="a")
    scope = {"types": [entity_type], "entities": [first.entity_id], "kinds": ["link", "facts"]}
    in_go = {"Types": [entity_type], "EntityIDs": [first.entity_id], "Kinds": [1, 5]}

    def hear_in_python():
        with owner.watch(**scope, start="start", cursor_file=file, timeout=30) as events:
            return next(events).position

    assert hear_in_python() == first.position
    assert "Ada" in owner.recall().text
    with agent(shared_server, entity_type, entity_type) as ask:
        second = owner.store(entity_type, {"name": "Bob"}, key="b")
        assert ask(follow=in_go | {"CursorFile": str(file)}) == {"position": second.position}
        briefing = ask(brief=True)["text"]
    assert "Bob" in briefing
    assert "Ada" not in briefing
    third = owner.store(entity_type, {"name": "Cy"}, key="c")
    assert hear_in_python() == third.position
    assert "Bob" not in owner.recall().text


@pytest.mark.one_engine
def test_a_watch_and_writes_go_on_after_a_shutdown_and_after_a_crash(server):
    server.agent("gopher", "read:*", "write:*")
    owner = server.client()
    with agent(server, "gopher", "meter") as ask:
        written = []
        for number, interrupt in enumerate([server.stop, server.kill]):
            fields = {"big": {"integer": str(2**53 + 1 + number)}}
            written.append(ask(store="a", fields=fields)["observation_id"])
            interrupt()
            server.start()
            written.append(owner.store("meter", {"n": number}, key="a").observation_id)
        last = ask(store="a", fields={"total": {"decimal": "19.90"}})
        events = ask(hear=5)["events"]
        read = ask(get=last["entity_id"])

    assert [event["observation_id"] for event in events] == [*written, last["observation_id"]]
    assert [event["writer"] for event in events] == ["gopher", "owner"] * 2 + ["gopher"]
    assert read["fields"] == {
        "big": {"integer": "9007199254740994"},
        "n": {"integer": "1"},
        "total": {"decimal": "19.90"},
    }
    assert str(owner.get(last["entity_id"]).fields["total"]) == "19.90"


@pytest.mark.one_engine
def test_a_watch_ends_when_another_instance_takes_the_address(server, tmp_path):
    with agent(server, "owner", "note") as ask:
        server.stop()
        with Server(tmp_path, port=int(server.address.rpartition(":")[2])):
            assert re.match(r"The server at \S+ is instance \w+, not \w+\.$", ask(hear=1))


@pytest.mark.one_engine
def test_tls_and_the_pin_that_it_shares_with_python(tmp_path, shared_server):
    server = Server(tmp_path, options=["--tls"])
    trusted = certificates.make(server.data_dir, [], replace=False)
    another = certificates.make(tmp_path / "another", [], replace=False)
    command = agent_command("owner", "note")
    with server:
        assert "ready" in output_of(command, server.env | {"NEOTOMA_TLS_CA": str(trusted)})
        pin = pin_path(server.data_dir, server.address)
        assert re.fullmatch(r"[0-9a-f]{32}\n", pin.read_text())
        for environment, says in (
            (server.env | {"NEOTOMA_TLS_CA": str(another)}, "is expired or not trusted"),
            (server.env, "If it uses TLS, set NEOTOMA_TLS_CA"),
            (shared_server.env | {"NEOTOMA_TLS": "true"}, "does not use TLS;"),
        ):
            assert says in run(command, environment).stderr


@pytest.mark.one_engine
def test_the_benchmark_runs(shared_server):
    command = benchmark_command(2, 3, optimized=False)
    figures = json.loads(output_of(command, shared_server.env))
    assert min(figures["bare_ms"], figures["layer_ms"], figures["ratio"]) > 0
