"""The TypeScript client: its own tests against a real server, its linter, and its package."""

import json
import re
import subprocess
from contextlib import contextmanager
from functools import partial

import pytest

from neotoma import TALK_GRANTS
from neotoma._protocol.signing import format_version_of
from neotoma.pins import pin_path
from neotoma.v1.observation_pb2 import Observation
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

one_engine = pytest.mark.one_engine

EXAMPLE = (PACKAGE / "examples/tasks.ts").read_text()
# These are about the client's own checks and its connection, where the engine cannot matter.
ENGINELESS = ("batches.test", "connection.test", "input.test", "vectors.test")
SUITES = [
    pytest.param(name, marks=[one_engine] if name in ENGINELESS else [])
    for name in sorted(path.stem for path in PACKAGE.glob("test/*.test.ts"))
]


def run(command, environment, cwd=None):
    return subprocess.run(
        command, env=environment, cwd=cwd, input="", capture_output=True, text=True, timeout=100
    )


def output_of(command, environment, cwd=None):
    ended = run(command, environment, cwd)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def result_of(statements, environment=None, **given):
    """Runs the body of a function, with the given values in scope."""
    script = f"""const {{ {", ".join(given)} }} = {json.dumps(given)};
        console.log(JSON.stringify(await (async () => {{ {statements} }})()));"""
    command = [find_program("node"), "--input-type=module", "-e", script]
    return json.loads(output_of(command, environment, built_package()))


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
    stated = result_of('return await import("./dist/limits.js");')
    assert stated == {name: getattr(server_limits, name) for name in stated}
    assert "MAX_WRITE_BYTES" in stated


def test_it_signs_in_the_format_that_python_does():
    statements = [
        {kind.name: {}} for kind in Observation.DESCRIPTOR.oneofs_by_name["statement"].fields
    ]
    patches = [{"sequence": {}}, {"bookkeeping": False}, {"bookkeeping": True}, {"strict": True}]
    described = [
        *statements,
        *({"schema": patch} for patch in patches),
        *({"erase": {name: "a"}} for name in ("observation_id", "source_id")),
        {"facts": {}, "based_on": ["a"]},
    ]
    formats = result_of(
        """const { fromJson } = await import("@bufbuild/protobuf");
        const { ObservationSchema } = await import("./dist/gen/neotoma/v1/observation_pb.js");
        const { formatVersionOf } = await import("./dist/signing.js");
        return described.map((each) => formatVersionOf([fromJson(ObservationSchema, each)]));""",
        described=described,
    )
    assert formats == [format_version_of([Observation(**each)]) for each in described]
    assert formats.count(2) == 7


@one_engine
def test_it_takes_over_messages_and_cursor_files_from_python_and_hands_them_back(
    shared_server, client, entity_type, tmp_path
):
    name, asker_name = entity_type, f"{entity_type}-asker"
    reader = shared_server.agent(name, *TALK_GRANTS, f"read:{entity_type}")
    asker = shared_server.agent(asker_name, *TALK_GRANTS)
    sent = [asker.send(body, to=[name], idempotency_key=body) for body in ("one", "two", "three")]
    reader.create_subscription(name, types=[entity_type])
    watches = {
        "inbox": partial(reader.watch_inbox, cursor_file=tmp_path / "inbox"),
        "subscription": partial(reader.watch, subscription=name),
        "scope": partial(
            reader.watch,
            types=[entity_type, "absent"],
            kinds=["facts"],
            start="start",
            cursor_file=tmp_path / "scope",
        ),
    }
    stored = [client.store(entity_type, {"n": n}, new=True).entity_id for n in range(3)]
    for watch in watches.values():
        with watch(timeout=30) as items:
            next(items)

    with reader.watch(cursor_file=tmp_path / "held"):
        done = result_of(
            """const { Client } = await import("./dist/index.js");
            const client = new Client({ key: name });
            const scope = { types: ["absent", name], kinds: ["facts"] };
            const taken = [];
            for (const watch of [
              await client.watchInbox({ cursorFile: `${folder}/inbox` }),
              await client.watch({ subscription: name, cursorFile: true }),
              await client.watch({ ...scope, cursorFile: `${folder}/scope` }),
            ]) {
              for await (const item of watch) {
                taken.push(item.messageId ?? item.entityId);
                await watch.save();
                break;
              }
            }
            await client.send("Seen.", { replyTo: taken[0] });
            const again = { to: [name], idempotencyKey: "one" };
            return {
              taken,
              held: await client.watch({ cursorFile: `${folder}/held` }).catch((e) => e.reason),
              again: (await new Client({ key: asker_name }).send("one", again)).messageId,
              briefed: (await client.recall()).cursor,
            };""",
            shared_server.env,
            name=name,
            asker_name=asker_name,
            folder=str(tmp_path),
        )

    assert done["taken"] == [sent[1].message_id, stored[1], stored[1]]
    assert (done["held"], done["again"]) == ("CURSOR_FILE_IN_USE", sent[0].message_id)
    rest = []
    for watch in watches.values():
        with watch(timeout=30) as items:
            rest.append(next(items))
    assert [rest[0].body, rest[1].entity_id, rest[2].entity_id] == ["three", stored[2], stored[2]]
    [answer] = asker.inbox()
    assert (answer.sender, answer.body, answer.reply_to) == (name, "Seen.", sent[1].message_id)
    assert answer.conversation_id == sent[1].conversation_id

    client.store(entity_type, {"n": 3}, new=True)
    both = f"{done['briefed']} {reader.recall().cursor}\n"
    assert both in [path.read_text() for path in (shared_server.data_dir / "briefings").iterdir()]


@one_engine
@pytest.mark.slow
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
        "works_at Acme",
        "Acme true",
        "12 facts,link,facts,retract",
        "call.txt Acme has 12 staff.",
        "new Write the manual",
        "changed status",
        "owner Is the build green?",
        "NO_IDENTITY observations[0].key",
        "owner",
    ]


@one_engine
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


@one_engine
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


@one_engine
def test_the_benchmark_runs(shared_server):
    figures = json.loads(output_of(benchmark_command(2, 3), shared_server.env))
    assert min(figures["bare_ms"], figures["layer_ms"], figures["ratio"]) > 0
