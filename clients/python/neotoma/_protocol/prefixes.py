"""What counts as the start of an ID."""

import re

# Fewer would too often turn a slip of the hand into some other thing's ID.
MIN_PREFIX_DIGITS = 4
MAX_ID_CANDIDATES = 10

_DIGITS_BY_KIND = {"entity": 32, "observation": 40, "source": 64}
_PREFIX = re.compile(rf"(?:([a-z][a-z0-9_]{{0,63}})_)?([0-9a-f]{{{MIN_PREFIX_DIGITS},}})")


def split_prefix(text: str, kind: str) -> tuple[str, str] | None:
    """Its type, which only an entity's has and may leave out, and its hex digits."""
    found = _PREFIX.fullmatch(text)
    if not found or len(found[2]) > _DIGITS_BY_KIND[kind] or (found[1] and kind != "entity"):
        return None
    return found[1] or "", found[2]


def is_shortened(text: str, kind: str) -> bool:
    """Whether it starts an ID of the kind without being a whole one."""
    if (parts := split_prefix(text, kind)) is None:
        return False
    entity_type, digits = parts
    return len(digits) < _DIGITS_BY_KIND[kind] or (kind == "entity" and not entity_type)
