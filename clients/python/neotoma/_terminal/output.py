"""Lines and tables for people. Stored text is never read as markup or as terminal escapes."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING

from neotoma._documents.results import counted, printable, shown

if TYPE_CHECKING:
    from neotoma import Archive


_UNBOUNDED_WIDTH = 10_000
# IDs are copied and pasted, so they stay on one line.
_UNBROKEN_HEADINGS = ("ID", "Observed", "When")
_ROWS_PER_TABLE = 1000


def say(line: str) -> None:
    print(printable(line), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        is_unbroken = heading in _UNBROKEN_HEADINGS
        table.add_column(Text(printable(heading)), overflow="fold", no_wrap=is_unbroken)
    for row in rows:
        first, *others = map(printable, row)
        table.add_row(Text(first, "cyan"), *map(Text, others))
    console = Console(width=line_width())
    with console.capture() as rendered:
        console.print(table)
    print("\n".join(line.rstrip() for line in rendered.get().splitlines()))


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> int:
    """Returns their count. A table is laid out whole, so a long list is printed as several."""
    remaining, count = iter(rows), 0
    while chunk := list(islice(remaining, _ROWS_PER_TABLE)):
        print_table(headings, chunk)
        count += len(chunk)
    return count


def line_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNBOUNDED_WIDTH


def to_the_second(moment: datetime) -> str:
    return shown(moment.replace(microsecond=0))


def archive_in_words(archive: "Archive") -> str:
    signed = archive.checkpoint
    erasures = f" ({counted(archive.erasures, 'erasure')})" if archive.erasures else ""
    return (
        f"{counted(signed.position, 'observation')}{erasures} and "
        f"{counted(archive.sources, 'source')} of space {signed.space} "
        f"on instance {signed.instance_id}"
    )
