"""What search sees of an entity: its keys and its winning values, as text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from neotoma.v1.value_pb2 import Value
from neotoma_server.core.fields import HEAD, Element, FieldState, MapField, map_key_of, shown_claims
from neotoma_server.core.limits import MAX_SEARCHED_CHARACTERS
from neotoma_server.core.values import NULL, number_of, timestamp_text

# Text by field.
Document = dict[str, str]
# No field has this name.
KEYS = ""


def document_of(
    keys: Sequence[str], cells: Iterable[tuple[tuple[str, str], FieldState | Element]]
) -> Document:
    """The cells are in order. They are read only as far as the limit."""
    texts: dict[str, list[str]] = defaultdict(list)
    room = MAX_SEARCHED_CHARACTERS
    for field, text in _texts_by_field(keys, cells):
        if text:
            texts[field].append(text[:room])
            if (room := room - len(text)) <= 0:
                break
    return {field: ", ".join(parts) for field, parts in texts.items()}


def _texts_by_field(
    keys: Sequence[str], cells: Iterable[tuple[tuple[str, str], FieldState | Element]]
) -> Iterator[tuple[str, str]]:
    for key in keys:
        yield KEYS, key
    for (field, part), cell in cells:
        if part == HEAD:
            assert not isinstance(cell, Element)
            head = cell
        winner = next(shown_claims(head, cell), None)
        if winner and winner.value != NULL:
            text = _text_of(Value.FromString(winner.value))
            is_entry = part != HEAD and isinstance(head, MapField)
            yield field, f"{map_key_of(part)}: {text}" if is_entry else text


def _text_of(value: Value) -> str:
    match value.WhichOneof("kind"):
        case "text":
            return value.text
        case "integer":
            return str(value.integer)
        case "double" | "decimal":
            return str(number_of(value))
        case "date":
            return value.date
        case "timestamp":
            return timestamp_text(value.timestamp)[: len("2026-05-01T12:00")].replace("T", " ")
        case "list":
            return ", ".join(filter(None, map(_text_of, value.list.values)))
        case "map":
            entries = sorted(value.map.entries.items())
            return ", ".join(f"{key}: {_text_of(entry)}" for key, entry in entries)
    return ""


def passages_of(text: str, max_characters: int) -> Iterator[tuple[int, int]]:
    """Where each starts and ends. They overlap by a quarter, and break at spaces where they can."""
    start, overlap = 0, max_characters // 4
    while (end := start + max_characters) < len(text):
        end = _last_break(text, end - overlap, end)
        yield start, end
        start = _last_break(text, end - 2 * overlap, end - overlap)
    yield start, len(text)


def _last_break(text: str, earliest: int, latest: int) -> int:
    return max(text.rfind(" ", earliest, latest), text.rfind("\n", earliest, latest)) + 1 or latest
