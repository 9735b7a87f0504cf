"""A progress bar on standard error, for people at a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from neotoma._documents.results import printable
from neotoma._terminal.invocation import Invocation

_STAGES = {
    "log": "checking the log",
    "sources": "checking sources",
    "server": "the server is checking",
    "import": "storing the log",
    "upload": "storing sources",
    "entities": "writing entities",
    "links": "writing links",
}


@contextmanager
def progress_bar(invocation: Invocation, title: str) -> Iterator[Callable[..., None]]:
    """Yields `show(note, done=0, total=None)`. Without a total, the bar only pulses."""
    if invocation.as_json or not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(printable(title), total=None, note="")

        def show(note: str, done: int = 0, total: int | None = None) -> None:
            bar.update(task, note=note, completed=done, total=total)

        yield show


@contextmanager
def staged_bar(
    invocation: Invocation, title: str
) -> Iterator[Callable[[str, int, int | None], None]]:
    """Yields an `on_progress`. Of stages that run side by side, it shows the one behind."""
    shares: dict[str, float] = {}

    def on_progress(stage: str, done: int, total: int | None) -> None:
        shares[stage] = done / total if total else 1
        if shares[stage] <= min(list(shares.values())):
            show(_STAGES[stage] + ("" if total else f": {done:,}"), done, total)

    with progress_bar(invocation, title) as show:
        yield on_progress
