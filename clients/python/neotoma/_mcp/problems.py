"""Errors in words that let a model mend its call."""

import re
from collections.abc import Sequence

from neotoma._mcp.replies import cut
from neotoma.errors import Fault, NeotomaError

_MAX_FAULTS = 20
_MAX_LINE_BYTES = 600
# How the gRPC API names a part of a write, at the start of a line or of a sentence.
_OBSERVATION = re.compile(r"(?:^|(?<=[.:] ))observations\[(\d+)\](\.|: )")
# The server's messages name the command line's options in brackets.
_OPTIONS = re.compile(r" \(--[a-z][^)]*\)")
_READ_SCHEMA = "`schemas` with the type shows what each field takes."
_START_AGAIN = "Call again without a cursor, and read again what you rely on."
_ADVICE_BY_REASON = {
    "NO_IDENTITY": 'An entity takes a "key" of your choice, its "id", or "new": true.',
    "SCHEMA_VIOLATION": _READ_SCHEMA,
    "INVALID_VALUE": _READ_SCHEMA,
    "ENTITY_NOT_FOUND": "`lookup` or `search` finds an entity's ID.",
    "OBSERVATION_NOT_FOUND": "`get` and `history` show observation IDs.",
    "FIELD_NOT_FOUND": "`get` shows an entity's fields.",
    "SCHEMA_NOT_FOUND": "A type needs no schema: `store` takes any fields, with a key.",
    "VERSION_MISMATCH": "It changed since you read it: `get` it again, then decide.",
    "OUTRANKED_BY_CORRECTION": "Only `correct` replaces a correction.",
    "ENTITY_DELETED": '`retract` with its id and "undo": true restores it.',
    "INVALID_PAGE_TOKEN": "`page` takes the `next` of a call with the same other arguments.",
    "INVALID_CURSOR": _START_AGAIN,
    "CURSOR_NOT_IN_LOG": _START_AGAIN,
}
_ADVICE_BY_CODE = {
    "PERMISSION_DENIED": "Trying again will not help. Only the user can change this key's grants.",
    "UNAUTHENTICATED": "Tell the user. `neotoma mcp-setup` gives a host its key.",
    "UNAVAILABLE": "If it fails again, tell the user.",
}


def refusal(faults: Sequence[Fault]) -> NeotomaError:
    return NeotomaError("INVALID_ARGUMENT", faults[0].reason, str(faults[0]), faults)


def explained(error: NeotomaError) -> str:
    lines = [f"{error.reason}: {_in_arguments(error.message)}"]
    further = error.further_lines()
    lines += map(_in_arguments, further[:_MAX_FAULTS])
    if len(further) > _MAX_FAULTS:
        lines.append(f"There are {error.fault_count:,} faults in all.")
    reasons = [error.reason, *(fault.reason for fault in error.faults)]
    advice = [*map(_ADVICE_BY_REASON.get, reasons), _ADVICE_BY_CODE.get(error.code)]
    lines += filter(None, dict.fromkeys(advice))
    return "\n".join(cut(line, _MAX_LINE_BYTES) for line in lines)


def renamed(error: NeotomaError, paths: Sequence[str]) -> NeotomaError:
    """The error of a write, in terms of the argument that each observation was made from."""

    def rename(text: str) -> str:
        def path(found: re.Match[str]) -> str:
            return paths[int(found[1])] + found[2] if int(found[1]) < len(paths) else found[0]

        return _OBSERVATION.sub(path, text)

    faults = [Fault("", rename(str(fault)), fault.reason) for fault in error.faults]
    return NeotomaError(error.code, error.reason, rename(error.message), faults, error.fault_count)


def _in_arguments(line: str) -> str:
    """Every tool but `store` writes one observation, so its index says nothing."""
    return _OPTIONS.sub("", _OBSERVATION.sub("", line))
