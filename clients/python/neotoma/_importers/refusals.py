"""From a refused table to one command line that would work.

A fault that an option would settle is a `Remedy`, which says how to change the options. Those are
tried in a dry run, whose own faults may bring more. Rows that nothing settles are set aside. A
command is offered only if its dry run passed.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neotoma import Fault, NeotomaError

if TYPE_CHECKING:
    from neotoma._importers.tables import ImportOptions

_MAX_TRIALS = 8


@dataclass(frozen=True, slots=True)
class Remedy(Fault):
    # New values for some of `ImportOptions`.
    changes: Mapping[str, Any] = field(default_factory=dict)
    # What that takes for granted, to follow "if": the user must know where it is a guess.
    assumption: str = ""


class UnsettledError(ValueError):
    """A cell cannot be read without these options."""

    def __init__(self, description: str, assumption: str, **changes: Any) -> None:
        super().__init__(description)
        self.assumption = assumption
        self.changes = changes


class BadRowsError(NeotomaError):
    """The file as a whole can be read, but some of its rows cannot be stored."""

    # For when no fault has a remedy of its own.
    last_resort: Remedy | None = None


class _AdvisedError(NeotomaError):
    advice: Sequence[str] = ()

    def further_lines(self) -> list[str]:
        return [*super().further_lines(), *self.advice]


def refusal(remedy: Remedy) -> NeotomaError:
    return NeotomaError("INVALID_ARGUMENT", remedy.reason, str(remedy), [remedy])


def unused_path(stem: str, suffix: str) -> Path:
    """In the current folder."""
    paths = (Path(f"{stem}{f'-{number}' * (number > 1)}{suffix}") for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def advised(
    error: NeotomaError,
    options: "ImportOptions",
    rehearse: Callable[["ImportOptions"], "ImportOptions"],
    command_line: Callable[["ImportOptions"], str],
) -> NeotomaError:
    """The error, ending in a command if one is found. `rehearse` returns the options to offer."""
    assumptions: dict[str, str] = {}
    latest = error
    for _ in range(_MAX_TRIALS):
        remedies = _untried(latest, options)
        if not remedies:
            break
        for remedy in remedies:
            options = replace(options, **remedy.changes)
            assumptions[next(iter(remedy.changes))] = remedy.assumption
        try:
            options = rehearse(options)
        except NeotomaError as further:
            latest = further
            continue
        condition = ", and ".join(filter(None, assumptions.values()))
        result = _AdvisedError(
            error.code, error.reason, error.message, error.faults, error.fault_count
        )
        result.advice = [
            f"This would work{f', if {condition}' * bool(condition)}:",
            command_line(options),
        ]
        return result
    return error


def _untried(error: NeotomaError, options: "ImportOptions") -> list[Remedy]:
    """At most one for each option."""
    remedies: dict[str, Remedy] = {}
    for fault in error.faults:
        if isinstance(fault, Remedy) and replace(options, **fault.changes) != options:
            remedies.setdefault(next(iter(fault.changes)), fault)
    if not remedies and isinstance(error, BadRowsError) and not options.set_aside:
        return [error.last_resort] if error.last_resort else []
    return list(remedies.values())
