"""Results as Markdown and as JSON."""

import os
import platform
import sqlite3
import subprocess
from dataclasses import asdict
from statistics import median

import psutil

from benchmarks.lab import Lab
from benchmarks.results import Row, Table


def conditions(lab: Lab) -> str:
    postgres = subprocess.check_output([lab.postgres.programs / "postgres", "--version"], text=True)
    return (
        f"{'Quick' if lab.quick else 'Full'} run of {lab.rounds} rounds on "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"load average {os.getloadavg()[0]:.1f} at the start. "
        f"Python {platform.python_version()}, Postgres {postgres.split()[2]}, "
        f"SQLite {sqlite3.sqlite_version}."
    )


def as_json(table: Table) -> dict[str, object]:
    rows = [
        asdict(row)
        | {"median": median(row.scores), "lowest": min(row.scores), "highest": max(row.scores)}
        | {"meets_target": row.meets_target}
        for row in table.rows
    ]
    return asdict(table) | {"rows": rows}


def as_markdown(table: Table) -> str:
    if table.baseline_name:
        columns = ["Work", table.subject_name, table.baseline_name, "Ratio (range)", "Target"]
    else:
        columns = ["Work", f"{table.subject_name} (range)", "Target"]
    lines = [columns, ["---"] * len(columns), *map(_cells, table.rows)]
    return "\n".join([f"### {table.title}", "", *(f"| {' | '.join(line)} |" for line in lines)])


def _cells(row: Row) -> list[str]:
    sides = (row.subject, row.baseline) if row.baseline else ()
    figures = [f"{_number(median(side))} {row.unit}" for side in sides]
    unit = "" if row.baseline else f" {row.unit}"
    spread = f"{_number(min(row.scores))} to {_number(max(row.scores))}"
    target = ""
    if row.target:
        verdict = "met" if row.meets_target else "**missed**"
        target = f"{row.target.side} {row.target.bound:g}{unit}: {verdict}"
    return [row.work, *figures, f"{_number(median(row.scores))}{unit} ({spread})", target]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 50 else f"{value:.{3 if 0 < value < 0.1 else 2}f}"
