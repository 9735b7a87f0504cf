"""The containers' commands, run on loopback without a container."""

import json
import re
import subprocess
from contextlib import ExitStack

import pytest

from tests.harness.ports import LOOPBACK, free_port
from tests.harness.programs import ROOT, clean_environment
from tests.harness.server import READY
from tests.harness.waiting import wait_until

DOCKER = ROOT / "docker"
DOCKERFILE = (DOCKER / "Dockerfile").read_text()
HEALTH_CHECK = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.MULTILINE)[1])


def environment_of_image(data_dir):
    settings = dict(re.findall(r"^ENV (NEOTOMA_\w+)=(.*)", DOCKERFILE, re.MULTILINE))
    address = f"{LOOPBACK}:{free_port()}"
    return (
        clean_environment()
        | {name: value.replace("/data", str(data_dir)) for name, value in settings.items()}
        | {"NEOTOMA_LISTEN": address, "NEOTOMA_ADDRESS": address}
    )


def run(command, env):
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_two_peers_start_pass_their_health_checks_and_sync(tmp_path):
    east, west = (environment_of_image(tmp_path / name) for name in ("east", "west"))
    with ExitStack() as running:
        servers = []
        for env in (east, west):
            start = [DOCKER / "serve.sh"]
            servers.append(subprocess.Popen(start, env=env, stdout=subprocess.PIPE, text=True))
            running.enter_context(servers[-1])
            running.callback(servers[-1].kill)
        assert all(server.stdout.readline().startswith(READY) for server in servers)
        assert run(HEALTH_CHECK, east).returncode == 0

        places = {
            name + suffix: env[variable]
            for name, env in (("EAST", east), ("WEST", west))
            for suffix, variable in (("", "NEOTOMA_ADDRESS"), ("_DATA", "NEOTOMA_DATA_DIR"))
        }
        introduced = run([DOCKER / "introduce.sh"], clean_environment() | places)
        assert introduced.returncode == 0, introduced.stderr
        run(["neotoma", "store", "note", "--new", "text=Hello"], west)
        wait_until(lambda: "Hello" in run(["neotoma", "list", "note"], east).stdout, "the note")

        servers[0].terminate()  # As `docker stop` does, to the script's own process.
        assert servers[0].wait() == 0
        assert run(HEALTH_CHECK, east).returncode == 1


def test_the_build_is_given_what_it_copies():
    copies = re.findall(r"^COPY (?:--chmod=\d+ )?(?!--)(.*) \S+$", DOCKERFILE, re.MULTILINE)
    copied = {path for line in copies for path in line.split()}
    kept = re.findall(r"^!(.*)", (DOCKER / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert copied == set(kept)
    assert all((ROOT / path).exists() for path in copied)
