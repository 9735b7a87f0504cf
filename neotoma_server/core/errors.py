"""The one kind of error that callers see.

Messages name fields and IDs but never quote values, so they are safe to show and to log.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from neotoma.v1.error_pb2 import ERROR_REASON_DAMAGED, ErrorReason

Reason: TypeAlias = ErrorReason.ValueType


@dataclass(frozen=True, slots=True)
class Fault:
    """One thing wrong with a request, and where."""

    reason: Reason
    path: str
    message: str


class Refusal(Exception):
    """A call that will not be carried out. The message says what to do instead."""

    def __init__(self, reason: Reason, message: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.faults = faults

    def at(self, path: str) -> Fault:
        return Fault(self.reason, path, self.message)

    @classmethod
    def of(cls, faults: Sequence[Fault]) -> Self:
        first = faults[0]
        others = f" (1 of {len(faults)} faults)" if len(faults) > 1 else ""
        return cls(first.reason, f"{first.path}: {first.message}{others}", faults)


class StartupError(Exception):
    """The server cannot run. The message is one sentence for the operator."""


def log_damaged(position: int) -> Refusal:
    message = f"The stored log is damaged at position {position}. Run `neotoma verify`."
    return Refusal(ERROR_REASON_DAMAGED, message)


def quoted(name: str) -> str:
    """A caller's name for something, safe and short enough to put in a message."""
    return repr(name if len(name) <= 80 else name[:80] + "…")
