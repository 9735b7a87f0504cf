"""The examples, and those in the docs, run as they are written."""

import re
import subprocess
import sys

import pytest

from neotoma import Client, GuestClient, NeotomaError
from tests.harness.docs import blocks, running
from tests.harness.programs import ROOT

pytestmark = pytest.mark.one_engine


def output_of(server, *command):
    ended = subprocess.run(
        command, env=server.env, cwd=server.data_dir, capture_output=True, text=True, timeout=60
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_the_readme(server):
    # Its other shell examples install the project, and run these tests.
    scripts = [block for block in blocks("README.md", "sh") if block.startswith("neotoma ")]
    printed = "".join(output_of(server, "sh", "-ec", script) for script in scripts)
    assert all(text in printed for text in ("London", "Paris", "newsletter", "conflict on city"))
    programs = blocks("README.md", "python")
    outputs = [output_of(server, sys.executable, "-c", program) for program in programs]
    assert outputs[0] == "London owner {}\n"


def test_the_top_of_the_python_page(server):
    printed = output_of(server, sys.executable, "-c", blocks("docs/python.md", "python")[0])
    assert printed == "21.00 ledger\n[Decimal('21.00'), Decimal('19.90')]\n['total']\n"


@pytest.mark.slow
def test_the_top_of_the_conversations_page(server):
    printed = output_of(server, "sh", "-ec", blocks("docs/conversations.md", "sh")[0])
    assert "planner to builder" in printed
    printed = output_of(server, sys.executable, "-c", blocks("docs/conversations.md", "python")[0])
    assert printed == "builder Yes.\n"


@pytest.mark.slow
def test_the_top_of_the_proofs_page_and_exporting(server):
    printed = output_of(server, "sh", "-ec", blocks("docs/proofs.md", "sh")[0])
    assert all(text in printed for text in ("extends", "total=19.90", "position 2 wins", "Sound"))
    for page, expected in [("proofs", "True 21.00\n"), ("import", "0\n")]:
        program = blocks(f"docs/{page}.md", "python")[0]
        assert output_of(server, sys.executable, "-c", program).endswith(expected)


def test_each_daemon_takes_a_linked_issue_and_gets_an_answer(server):
    for _ in range(2):
        printed = output_of(server, sys.executable, ROOT / "examples/triage.py")
        taken = dict(re.findall(r"(\S+) took the issue: (.*)", printed))
        assert len(set(taken.values())) == 2
        owner = server.client()
        for daemon, title in taken.items():
            [issue] = [i for i in owner.list("issue") if i.provenance["status"].writer == daemon]
            assert (issue.fields["title"], issue.fields["status"]) == (title, "triaged")
            assert [link.kind for link in owner.links(issue.entity_id)].count("part_of") == 1
            question, answer = owner.messages(about=issue.entity_id)
            assert (question.sender, answer.to, answer.reply_to) == (
                (daemon, [daemon], question.message_id)
            )
            assert f"{answer.sender} told {daemon}: {answer.body}" in printed


@pytest.mark.slow
def test_a_stranger_sees_the_daemon_s_answer_live_and_nothing_else(shared_server, client, tmp_path):
    opening, submitting, replying = blocks("docs/access.md", "sh", under="Guests")
    daemon, another_guest = blocks("docs/access.md", "python", under="Guests")
    client.create_space("walk_through")
    operator = shared_server.env | {"NEOTOMA_SPACE": "walk_through"}
    stranger = operator | {"NEOTOMA_DATA_DIR": str(tmp_path)}
    subprocess.run(["sh", "-ec", opening], env=operator, check=True)
    printed = subprocess.check_output([sys.executable, "-c", another_guest], env=stranger)
    assert printed == b"Add dark mode guest:Ivo\n"

    with running(["sh", "-ec", submitting + replying], stranger) as terminal:
        # The watch is open before the daemon starts, so the answer can only reach it live.
        assert any("Export hangs" in line for line in terminal.stdout)
        with running([sys.executable, "-c", daemon], operator):
            seen = terminal.stdout.read()
            assert terminal.wait() == 0
    watched, _, followed = seen.partition("Sent message_")
    assert all(text in watched for text in ("helpdesk", "Which version?"))
    assert all(text in followed for text in ("seen", "Which version?", "Version 2.4", "2 messages"))
    assert not any(text in seen for text in ("note", "proxy", "dark mode", "Please."))

    place = {"address": shared_server.address, "space": "walk_through"}
    with Client(**place, key="helpdesk", data_dir=shared_server.data_dir) as helpdesk:
        assert [(m.sender, m.body) for m in helpdesk.inbox()] == [("guest:Mira", "Version 2.4")]
        assert helpdesk.count("feedback", where=[("note", "exists")]) == 2
    with GuestClient(**place, data_dir=tmp_path) as guest, pytest.raises(NeotomaError) as refusal:
        guest.list("feedback")
    assert refusal.value.reason == "TOKEN_MISSING"
