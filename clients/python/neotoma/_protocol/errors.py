"""The one exception that the client raises."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Fault:
    """One thing wrong with a request. `field` is a path, such as "observations[1].fields.due"."""

    field: str
    description: str
    reason: str

    def __str__(self) -> str:
        return f"{self.field}: {self.description}" if self.field else self.description


class NeotomaError(Exception):
    """A call failed, on the server or before it was sent.

    `code` is the name of a gRPC status, such as "INVALID_ARGUMENT", and `reason` says more, such
    as "NO_IDENTITY". `faults` may be cut short; `fault_count` is the full count.
    """

    def __init__(
        self,
        code: str,
        reason: str,
        message: str,
        faults: Sequence[Fault] = (),
        fault_count: int = 0,
    ) -> None:
        super().__init__(code, reason, message, faults, fault_count)
        self.code = code
        self.reason = reason
        self.message = message
        self.faults = list(faults)
        self.fault_count = max(fault_count, len(faults))

    def __str__(self) -> str:
        return "\n  ".join([self.message, *self.further_lines()])

    def further_lines(self) -> list[str]:
        """The faults that the message does not spell out already."""
        lines = [str(fault) for fault in self.faults if str(fault) not in self.message]
        if unlisted := self.fault_count - len(self.faults):
            lines.append(f"and {unlisted:,} more")
        return lines


def invalid(field: str, description: str, reason: str = "INVALID_REQUEST") -> NeotomaError:
    """Refuse bad input in the shape in which the server would."""
    fault = Fault(field, description, reason)
    return NeotomaError("INVALID_ARGUMENT", reason, str(fault), [fault])


def excerpt(text: str, max_characters: int = 60) -> str:
    """Quote a user's text in a message."""
    return repr(text if len(text) <= max_characters else text[:max_characters] + "…")
