"""The TypeScript client: its own tests against a real server, its linter, and its package."""

import json
import re
import subprocess
from contextlib import contextmanager

import pytest

from neotoma.pins import pin_path
from neotoma_server import certificates
from neotoma_server.core import limits as server_limits
from tests.harness.programs import find_program
from tests.harness.server import Server
from tests.harness.typescript import (
    PACKAGE,
    agent_command,
    benchmark_command,
    built_package,
    node_command,
    npm,
)

# The first test to run also installs and compiles.
pytestmark = pytest.mark.one_engine

EXAMPLE = (PACKAGE / "examples/tasks.ts").read_text()
SUITES = sorted(path.stem for path in PACKAGE.glob("test/*.test.ts"))


def run(command, environment, cwd=None):
    return subprocess.run(
        command, env=environment, cwd=cwd, input="", capture_output=True, text=True, timeout=100
    )


def output_of(command, environment, cwd=None):
    ended = run(command, environment, cwd)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@contextmanager
def agent(server, key, entity_type):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(agent_command(key, entity_type), env=server.env, **pipes) as process:

        def ask(**command):
            print(json.dumps(command), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        try:
            assert json.loads(process.stdout.readline()) == {"ready": True}
            yield ask
        finally:
            process.kill()


@pytest.mark.parametrize("suite", SUITES)
def test_its_own_suite(suite, shared_server):
    node, script = node_command(f"test/{suite}")
    report = output_of([node, "--test-reporter=tap", script], shared_server.env)
    assert re.search(r"^# pass [1-9]", report, re.M)


def test_it_passes_the_linter_and_the_type_checker():
    npm("run", "lint", folder=built_package())  # Building checks the types.


def test_the_lock_file_names_no_registry():
    packages = json.loads((PACKAGE / "package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []


def test_its_limits_are_the_servers():
    module = json.dumps((built_package() / "dist/limits.js").as_uri())
    script = f"import({module}).then((limits) => console.log(JSON.stringify(limits)))"
    stated = json.loads(output_of([find_program("node"), "-e", script], None))
    assert stated == {name: getattr(server_limits, name) for name in stated}
    assert "MAX_WRITE_BYTES" in stated


def test_the_readme_runs_in_a_project_that_installed_the_package(server, tmp_path):
    programs = re.findall(r"^```ts\n(.*?)^```", (PACKAGE / "README.md").read_text(), re.M | re.S)
    assert programs[0] in EXAMPLE
    # Without the script that builds again, since other tests are using the build.
    npm("pack", "--ignore-scripts", f"--pack-destination={tmp_path}", folder=built_package())
    (tmp_path / "package.json").write_text('{"type": "module"}')
    npm("install", "--prefer-offline", str(next(tmp_path.glob("*.tgz"))), folder=tmp_path)
    (tmp_path / "main.ts").write_text("\n".join(programs))
    tools = PACKAGE / "node_modules"
    settings = ["--strict", "--module", "nodenext", "--target", "es2022"]
    node_types = ["--types", "node", "--typeRoots", tools / "@types"]
    output_of([tools / ".bin/tsc", *settings, *node_types, "main.ts"], server.env, tmp_path)

    printed = output_of([find_program("node"), "main.js"], server.env, tmp_path)
    assert printed.splitlines() == [
        "open 19.90 SIGNED",
        "done 19.90 SIGNED",
        "Acme",
        "NO_IDENTITY observations[0].key",
        "owner",
    ]


def test_a_watch_and_writes_go_on_after_a_shutdown_and_after_a_crash(server):
    server.agent("node", "read:*", "write:*")
    owner = server.client()
    with agent(server, "node", "meter") as ask:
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
    assert [event["writer"] for event in events] == ["node", "owner", "node", "owner", "node"]
    assert read["fields"] == {
        "big": {"integer": "9007199254740994"},
        "n": {"integer": "1"},
        "total": {"decimal": "19.90"},
    }
    assert str(owner.get(last["entity_id"]).fields["total"]) == "19.90"


def test_tls_and_the_pin_that_it_shares_with_python(tmp_path, shared_server):
    server = Server(tmp_path, options=["--tls"])
    trusted = certificates.make(server.data_dir, [], replace=False)
    another = certificates.make(tmp_path / "another", [], replace=False)
    command = agent_command("owner", "note")
    with server:
        assert "ready" in output_of(command, server.env | {"NEOTOMA_TLS_CA": str(trusted)})
        assert re.fullmatch(
            r"[0-9a-f]{32}\n", pin_path(server.data_dir, server.address).read_text()
        )
        for environment, says in (
            (server.env | {"NEOTOMA_TLS_CA": str(another)}, "is expired or not trusted"),
            (server.env, "If it uses TLS, set NEOTOMA_TLS_CA"),
            (shared_server.env | {"NEOTOMA_TLS": "true"}, "does not use TLS;"),
        ):
            assert re.search(f"^NeotomaError: .*{says}", run(command, environment).stderr, re.M)


def test_the_benchmark_runs(shared_server):
    figures = json.loads(output_of(benchmark_command(2, 3), shared_server.env))
    assert min(figures["bare_ms"], figures["layer_ms"], figures["ratio"]) > 0
