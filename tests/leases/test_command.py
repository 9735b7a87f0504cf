"""`neotoma work`: what a command is given, and what its output and its end mean."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from decimal import Decimal

import pytest

from tests.harness.docs import blocks
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.one_engine

HANG = 'sleep 600 & echo $! > pid.new; mv pid.new pid; trap "echo {}; exit 0" TERM; wait'


@pytest.fixture
def working(shared_server, entity_type, prefix, tmp_path):
    @contextmanager
    def started(*arguments):
        place = ["--type", entity_type, "--type-prefix", prefix, "--json"]
        with subprocess.Popen(
            ["neotoma", "work", *place, *arguments],
            env=shared_server.env,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    return started


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_output_and_status(client, working, entity_type, tmp_path):
    client.define_schema(entity_type, {"cost": "decimal"})
    scripts = {
        "silent": ("true", None),
        "chatty": ("echo Updated.", None),
        "echo": ("cat input", None),
        "result": ("""printf 'Thinking.\\n{\\n"status": "done", "cost": 19.90}\\n'""", None),
        "status": ("""echo '{"status": "done"}'; exit 3""", "exited with status 3"),
        "signal": ("kill -9 $$", "ended by signal 9"),
        "broken": ("""echo '{"status": '""", "one JSON object"),
        "whole": ("sed s/open/done/ input", "a whole entity"),
        "mistyped": ("""echo '{"status": "done", "cost": "dear"}'""", "fields.cost"),
        "huge": ("printf {; head -c 4000000 /dev/zero", "more than a write may hold"),
    }
    title = "$(touch owned) `touch owned` '; touch owned #\n{"
    keys = {}
    for key, (script, _) in scripts.items():
        entity_id = client.store(entity_type, {"status": "open", "title": title}, key=key).entity_id
        keys[entity_id] = key
        (tmp_path / entity_id).write_text(script)
    command = [
        "sh",
        "-c",
        'cat > input; cp input "$NEOTOMA_ENTITY_ID.json"; . "./$NEOTOMA_ENTITY_ID"',
    ]
    with working("--where", "status=open", "--", *command) as process:
        errors = {}
        for outcome in map(json.loads, process.stdout):
            errors[keys[outcome["entity_id"]]] = outcome["error"]
            if len(errors) == len(scripts):
                break
        process.terminate()
        assert {"Updated.", "Thinking."} <= set(process.stderr.read().splitlines())
    for entity_id, key in keys.items():
        assert scripts[key][1] in errors[key] if scripts[key][1] else errors[key] is None, key
        result = {"status": "done", "cost": Decimal("19.90")} if key == "result" else {}
        assert client.get(entity_id).fields == {"status": "open", "title": title} | result
    given = json.loads((tmp_path / f"{next(iter(keys))}.json").read_text())
    assert given["fields"]["title"] == title
    assert not (tmp_path / "owned").exists()


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_ends_the_command_and_frees_the_entity(
    client, working, entity_type, prefix, tmp_path, sent, status
):
    task = client.store(entity_type, {"status": "open"}, new=True).entity_id
    with working("--lease", "600", "--", "sh", "-c", HANG) as process:
        wait_until((tmp_path / "pid").exists, "the command")
        assert client.lease_holder(task, type_prefix=prefix).process.endswith(f":{process.pid}")
        process.send_signal(sent)
        assert process.wait(60) == status
    wait_until(lambda: not is_running((tmp_path / "pid").read_text().strip()), "its child to end")
    client.work(entity_type, lambda *_: None, count=1, type_prefix=prefix)


def test_a_lost_lease_ends_the_command(client, working, entity_type, prefix, tmp_path):
    task = client.store(entity_type, {"status": "open"}, new=True).entity_id
    with working("--lease", "0.3", "--", "sh", "-c", HANG) as process:
        wait_until((tmp_path / "pid").exists, "the command")
        process.send_signal(signal.SIGSTOP)
        try:
            client.work(entity_type, lambda *_: None, count=1, type_prefix=prefix)
        finally:
            process.send_signal(signal.SIGCONT)
        outcome = json.loads(process.stdout.readline())
    assert (outcome["entity_id"], "lease was lost" in outcome["error"]) == (task, True)


def test_a_missing_program_takes_nothing(client, working, entity_type):
    position = client.store(entity_type, {"status": "open"}, new=True).position
    with working("--", "no-such-program") as process:
        assert process.wait(60) == 1
        assert "There is no program 'no-such-program'" in process.stderr.read()
    assert client.info().position == position


@pytest.mark.slow
def test_the_manual(shared_server, client, entity_type):
    client.create_space(entity_type)
    environment = shared_server.env | {"NEOTOMA_SPACE": entity_type}
    programs = [["sh", "-ec", blocks("docs/leases.md", "sh")[0]]]
    programs += [[sys.executable, "-c", each] for each in blocks("docs/leases.md", "python")]
    printed = [subprocess.check_output(each, env=environment, text=True) for each in programs]
    assert "Finished task_" in printed[0]
    assert "done" in printed[0]
    assert printed[1:] == ["Water the plants\n", "owner\n"]
