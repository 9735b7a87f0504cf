"""The commands of docs/recovery.md, from top to bottom."""

import re
import shlex

import pytest

from tests.cli.conftest import Cli
from tests.harness.docs import all_blocks


def without_the_time(text):
    return re.sub(r"before \S+Z", "before TIME", text)


@pytest.mark.one_engine
def test_the_guide_undoes_the_damage_and_brings_it_back(server, capsys, monkeypatch):
    for name in ("NEOTOMA_ADDRESS", "NEOTOMA_DATA_DIR"):
        monkeypatch.setenv(name, server.env[name])
    cli, client, plans, printed = Cli(capsys), server.client(), [], ""

    for language, text in all_blocks("docs/recovery.md"):
        if language == "text":
            assert without_the_time(printed) == without_the_time(text)
            continue
        for revert in client.reverts():
            text = text.replace("REVERT_ID", revert.revert_id)
        printed = "".join(cli.text(*shlex.split(line)[1:]) for line in text.splitlines())
        plans.append([account.fields["plan"] for account in client.list("account")])

    assert plans == [["free", "free"]] * 3 + [["team"], ["free", "free"]]
