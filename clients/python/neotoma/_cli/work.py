"""`work`: a command for each entity that meets a condition, under a lease.

The entity reaches the command on its standard input, and never through its arguments. Both its
input and its output are files, so a command that reads nothing or prints much cannot block.

The loop has a thread of its own. A signal then interrupts only the wait for it, and never a write.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from neotoma import NeotomaError
from neotoma._documents.conditions import Question
from neotoma._documents.fields import json_fields
from neotoma._documents.results import printable, to_json
from neotoma._documents.values import parse_json
from neotoma._protocol.errors import excerpt, invalid
from neotoma._protocol.limits import MAX_WRITE_BYTES
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import Count, Where
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from neotoma import Draft, Lease, Snapshot

_LOOK_SECONDS = 0.2
_GRACE_SECONDS = 5


def work(
    invocation: Invocation,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND ARGS...")],
    entity_type: Annotated[str, typer.Option("--type", metavar="TYPE", help="What to work on.")],
    where: Where = None,
    seconds: Annotated[
        float,
        typer.Option("--lease", metavar="SECONDS", help="How long a dead worker keeps an entity."),
    ] = 30,
    count: Count = None,
    type_prefix: Annotated[
        str, typer.Option(metavar="TEXT", help="Keep the leases in the type TEXTlease.")
    ] = "",
) -> None:
    """Run a command for each entity that meets the conditions, sharing them with other workers.

    The command runs with no shell. Its input is the entity as JSON, and NEOTOMA_ENTITY_ID is its
    ID. If it exits with 0, the entity is finished, and a JSON object that it printed is stored as
    the entity's fields. Otherwise nothing is stored, and it is tried again after a growing pause.
    """
    from neotoma import facts

    if not shutil.which(command[0]):
        raise invalid("COMMAND", f"There is no program {excerpt(command[0])}.", "COMMAND_FAILED")
    client = invocation.client
    question = Question(where or (), client.field_settings(entity_type))

    is_busy, is_stopping = threading.Event(), threading.Event()

    def handle(entity: "Snapshot", lease: "Lease") -> "list[Draft]":
        def check() -> None:
            if is_stopping.is_set():
                raise SystemExit  # It is no failure, so the lease is released with no rest.
            if lease.is_lost:
                message = "The lease was lost, so nothing was stored."
                raise NeotomaError("ABORTED", "LEASE_LOST", message)

        is_busy.set()
        if not (printed := _run(command, entity, check)):
            return []
        fields = json_fields(printed, client.field_settings(entity_type))
        return [facts(entity_type, fields, entity_id=entity.entity_id)]

    def report(entity: "Snapshot", failure: Exception | None) -> None:
        error = None if failure is None else str(failure)
        if invocation.as_json:
            invocation.print_json({"entity_id": entity.entity_id, "error": error})
        elif failure:
            invocation.announce(f"Not finished: {entity.entity_id}. {error}")
        else:
            print(f"Finished {entity.entity_id}", flush=True)
        is_busy.clear()
        if is_stopping.is_set():
            raise SystemExit

    for note in client.query_notes(entity_type, where=question.where):
        invocation.announce(note)
    invocation.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _stop))
    invocation.announce("Working. Ctrl-C stops.")
    with ThreadPoolExecutor(1) as pool, client:
        working = pool.submit(
            client.work,
            entity_type,
            handle,
            where=question.where,
            seconds=seconds,
            count=count,
            on_outcome=report,
            type_prefix=type_prefix,
        )
        try:
            # A signal may be taken by another thread, and its handler runs only once this wakes.
            while not wait([working], _LOOK_SECONDS).done:
                pass
            working.result()
        finally:
            is_stopping.set()
            if is_busy.is_set():
                wait([working], 2 * _GRACE_SECONDS)


def _stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # A command would inherit SIG_IGN.
    raise SystemExit(0)


def _run(command: list[str], entity: "Snapshot", check: Callable[[], None]) -> dict[str, Any]:
    """`check` raises if the command should be ended."""
    given = f"{to_json(entity)}\n".encode()
    environment = os.environ | {"NEOTOMA_ENTITY_ID": entity.entity_id}
    with TemporaryFile() as stdin, TemporaryFile() as stdout:
        stdin.write(given)
        stdin.seek(0)
        # A group of its own, so that whatever it starts can be ended with it.
        process = subprocess.Popen(
            command, stdin=stdin, stdout=stdout, env=environment, process_group=0
        )
        try:
            while process.poll() is None:
                check()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_LOOK_SECONDS)
        finally:
            if process.poll() is None:
                _end(process)
        result = _result_in(stdout, given)
    check()  # A supervisor may have signalled the command too, which then exited with 0.
    if (status := process.returncode) < 0:
        raise _failure(f"was ended by signal {-status}.")
    if status:
        raise _failure(f"exited with status {status}.")
    return _fields_of(result) if result else {}


def _end(process: "subprocess.Popen[bytes]") -> None:
    for sent, seconds in ((signal.SIGTERM, _GRACE_SECONDS), (signal.SIGKILL, None)):
        # macOS refuses to signal a group of zombies.
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, sent)
            process.wait(seconds)


def _result_in(output: IO[bytes], given: bytes) -> bytes:
    """All from the first line that starts with a brace. What comes before is only passed on."""
    output.seek(0)
    while line := output.readline(max(MAX_WRITE_BYTES, len(given)) + 1):
        if line.lstrip().startswith(b"{") and line != given:  # As `cat` and `tee` repeat it.
            return line + output.read(MAX_WRITE_BYTES + 1)
        print(printable(line.decode(errors="replace").rstrip("\n")), file=sys.stderr, flush=True)
    return b""


def _fields_of(result: bytes) -> dict[str, Any]:
    if len(result) > MAX_WRITE_BYTES:
        raise _failure(f"printed more than a write may hold, which is {MAX_WRITE_BYTES:,} bytes.")
    try:
        fields: dict[str, Any] = parse_json(result.decode())
    except ValueError as error:
        raise _failure(f"did not end its output with one JSON object. {error}") from None
    if {"entity_id", "fields", "provenance"} <= fields.keys():
        raise _failure('printed a whole entity. Print only its new fields: {"status": "done"}.')
    return fields


def _failure(problem: str) -> NeotomaError:
    return NeotomaError("ABORTED", "COMMAND_FAILED", f"The command {problem}")


COMMANDS: Commands = {Section.SIGNALS: {"work": work}}
