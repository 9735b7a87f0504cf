"""How much of each question's evidence a search finds, in its best 10.

The folder holds pairs of JSON Lines files. NAME-messages.jsonl is a transcript, and
NAME-questions.jsonl has `question` and `evidence`, a list of message IDs. Each pair is searched in
a space of its own.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.lab import ENGINES
from neotoma import Client, Turn
from tests.harness.postgres import Postgres
from tests.harness.server import Server

HITS = 10


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recall", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--semantic", action="store_true", help="also with the default model")
    parser.add_argument("--model", help="also with this model")
    arguments = parser.parse_args()
    conversations = sorted(arguments.folder.glob("*-messages.jsonl"))
    if not conversations:
        parser.error(f"{arguments.folder} has no file named NAME-messages.jsonl")
    options = (
        ["--model", arguments.model] if arguments.model else ["--semantic"] * arguments.semantic
    )
    modes = ["keyword", "semantic", "hybrid"] if options else ["keyword"]

    print(f"| Engine | Mode | Questions | Recall at {HITS} |\n|---|---|---|---|")
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        for engine in ENGINES:
            url = postgres.create_database() if engine == "Postgres" else None
            with Server(Path(folder, engine), url, options=options) as server:
                shares: dict[str, list[float]] = {mode: [] for mode in modes}
                for number, path in enumerate(conversations):
                    for mode, share in _shares_found(server, f"space{number}", path, modes):
                        shares[mode].append(share)
            for mode, found in shares.items():
                print(f"| {engine} | {mode} | {len(found)} | {mean(found):.3f} |", flush=True)


def _shares_found(
    server: Server, space: str, messages: Path, modes: list[str]
) -> Iterator[tuple[str, float]]:
    server.client().create_space(space)
    with Client(server.address, space=space, data_dir=server.data_dir) as client:
        client.add_turns(map(_turn_of, _lines(messages)))
        message_ids = {turn.entity_id: turn.fields["ref"] for turn in client.list("turn")}
        while not client.search("ready", wait_seconds=60).is_current:
            pass
        for line in _lines(messages.with_name(messages.name.replace("-messages.", "-questions."))):
            for mode in modes:
                found = client.search(line["question"], limit=HITS, mode=mode, wait_seconds=60)
                if found.mode != mode:
                    sys.exit(f"The server has no model:\n{server.log_text()}")
                evidence = set(line["evidence"])
                yield (
                    mode,
                    len(evidence & {message_ids[h.entity_id] for h in found}) / len(evidence),
                )


def _turn_of(line: dict[str, Any]) -> Turn:
    time = datetime.fromisoformat(line["time"])
    return Turn(line["conversation"], line["id"], line["speaker"], line["text"], time)


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


if __name__ == "__main__":
    main()
