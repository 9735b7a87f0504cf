"""The HTTP API of docs/web.md, from top to bottom, with the real curl."""

import json
import subprocess

from tests.harness.docs import blocks, running
from tests.harness.programs import find_program
from tests.web.calling import SPACE

PAGE = "docs/web.md"


def first_event(script, environment, about=""):
    with running(["sh", "-ec", script], environment) as curl:
        lines = (line for line in curl.stdout if line.startswith("data:") and about in line)
        return json.loads(next(lines)[5:])


def test_the_page(backend, web, owner):
    for program in ("curl", "jq"):
        find_program(program)
    environment = backend.env | {"NEOTOMA_URL": web.url, "NEOTOMA_SPACE": SPACE, "no_proxy": "*"}
    setup, plain, guests, rpc, watch, resume, error = blocks(PAGE, "sh", under="The HTTP API")
    others = owner.count("contact")  # Other tests share the space.

    script = f'{setup}echo "$AUTH"\n{plain}{guests}{rpc}echo\n{error}'
    printed = subprocess.check_output(["sh", "-ec", script], env=environment, text=True)
    authorization, *lines = printed.splitlines()
    assert lines[:3] + lines[-3:] == [  # Between them is the policy.
        '["London","crm"]',
        '"Ada Byron"',
        '"Ada Byron"',
        '{"text":{"text":"Export hangs"}}',
        f'{{"count":"{others + 1}"}}',
        "NO_IDENTITY",
    ]

    environment |= {"URL": web.url, "AUTH": authorization}
    [ada] = owner.lookup("ada@example.com")
    first = first_event(watch, environment, about=ada.entity_id)
    assert first["created"]
    moved = owner.update(ada.entity_id, {"city": "Turin"})
    second = first_event(resume, environment | {"CURSOR": first["cursor"]})
    assert second["observation_id"] == moved.observation_id
