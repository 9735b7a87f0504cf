"""Measure Neotoma beside its baselines, and print Markdown tables."""

import argparse
import importlib
import json
import pkgutil
import sys
import tempfile
from pathlib import Path

from benchmarks import report, suites
from benchmarks.lab import Lab
from tests.harness.postgres import Postgres
from tests.harness.programs import MissingProgramError


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"all, or of {', '.join(known)}. Default: writes",
    )
    parser.add_argument("--quick", action="store_true", help="fewer and smaller rounds")
    parser.add_argument("--json", action="store_true", help="print JSON, with every round")
    arguments = parser.parse_args()
    chosen = known if arguments.suites == ["all"] else arguments.suites or ["writes"]
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"there is no suite {unknown[0]!r}; choose from {', '.join(known)}")
    try:
        postgres = Postgres(durable=True)
    except MissingProgramError as error:
        sys.exit(f"{error} `python3 scripts/test.py` installs it.")

    with postgres, tempfile.TemporaryDirectory(prefix="neotoma-benchmark-") as folder:
        lab = Lab(postgres, Path(folder), quick=arguments.quick)
        conditions = report.conditions(lab)
        if not arguments.json:
            print(conditions, flush=True)
        results = []
        for name in chosen:
            for table in importlib.import_module(f"{suites.__name__}.{name}").run(lab):
                results.append({"suite": name, **report.as_json(table)})
                if not arguments.json:
                    print(f"\n{report.as_markdown(table)}", flush=True)
    if arguments.json:
        print(json.dumps({"conditions": conditions, "tables": results}, indent=2))


if __name__ == "__main__":
    main()
