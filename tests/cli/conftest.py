"""`cli` runs the command in this process, against the shared server."""

import json
from dataclasses import dataclass

import pytest

from neotoma._main import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Cli:
    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, *arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Outcome(ended.value.code, *self._capsys.readouterr())

    def text(self, *arguments):
        outcome = self.run(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def lines(self, *arguments):
        return [json.loads(line) for line in self.text(*arguments, "--json").splitlines()]

    def json(self, *arguments):
        [document] = self.lines(*arguments)
        return document

    def error(self, *arguments):
        outcome = self.run(*arguments)
        assert (outcome.status, outcome.out) == (1, "")
        return outcome.err

    def store(self, *arguments):
        """Returns the entity's ID."""
        return self.json("store", *arguments)["results"][0]["entity_id"]


@pytest.fixture
def cli(shared_server, capsys, monkeypatch):
    for name in ("NEOTOMA_ADDRESS", "NEOTOMA_DATA_DIR"):
        monkeypatch.setenv(name, shared_server.env[name])
    return Cli(capsys)
