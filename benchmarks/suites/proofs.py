"""What proof costs: the Merkle tree's share of a write."""

import shlex
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.lab import ENGINES, Lab
from benchmarks.results import Row, Table, Target
from benchmarks.stores import BATCH_SIZE, Neotoma
from tests.harness.programs import ROOT


def run(lab: Lab) -> Iterator[Table]:
    count, batches, rows = lab.size(400, quick=50), lab.size(20, quick=3), []
    programs, target = _treeless_programs(lab), Target("at most", 1.1)
    for engine in ENGINES:
        with lab.server(engine) as whole, lab.server(engine, programs) as treeless:
            stores = Neotoma(whole), Neotoma(treeless)
            if treeless.client().verify(only="server").sound:
                raise RuntimeError("The baseline has built a tree.")
            singly = lab.alternate(*(partial(store.write_p50_ms, count) for store in stores))
            batched = lab.alternate(*(partial(_batch_ms, store, batches) for store in stores))
        rows += [
            Row(f"{engine}, single write, p50", "ms", *singly, target),
            Row(f"{engine}, batch of {BATCH_SIZE}, mean", "ms", *batched, target),
        ]
    yield Table("The Merkle tree's share of a write", rows, "With the tree", "Without")


def _batch_ms(store: Neotoma, batches: int) -> float:
    return 1000 * BATCH_SIZE / store.batched_records_per_second(batches)


def _treeless_programs(lab: Lab) -> Path:
    program = lab.new_folder() / "neotoma-server"
    command = shlex.join([sys.executable, "-m", "benchmarks.treeless_server"])
    program.write_text(f'#!/bin/sh\ncd {shlex.quote(str(ROOT))} && exec {command} "$@"\n')
    program.chmod(0o700)
    return program.parent
