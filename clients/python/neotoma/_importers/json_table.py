"""Reads JSON and JSON Lines. Each object is a row, and each key that any of them has a column."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from neotoma._importers.encodings import choose_encoding
from neotoma._importers.files import Copy
from neotoma._importers.options import ImportOptions
from neotoma._importers.table import Parsed, Row, Table, bad_file, has_all
from neotoma.conversion import parse_json
from neotoma.errors import excerpt
from neotoma.limits import MAX_OBSERVATION_FIELDS

# A document is parsed whole, and takes about ten times its size. JSON Lines is read line by line.
MAX_DOCUMENT_BYTES = 64 * 1024 * 1024

Records = Iterator[tuple[int, Any]]


def read_json(file: Copy, options: ImportOptions, *, is_lines: bool = False) -> Table:
    encoding, notes = choose_encoding(file.open(), options.encoding)
    if is_lines or _has_an_object_per_line(file, encoding):
        return _table(file.name, lambda: json_lines(file, encoding), "line", notes)
    if file.size_bytes > MAX_DOCUMENT_BYTES:
        advice = "Turn it into JSON Lines, which may be of any size: jq -c '.[]'"
        raise bad_file(f"A JSON document may take {MAX_DOCUMENT_BYTES // 2**20} MiB. {advice}")
    if not (text := file.text(encoding).read().lstrip("\ufeff")).strip():
        raise bad_file("The file is empty.")
    try:
        document = parse_json(text)
    except ValueError as error:
        raise bad_file(str(error)) from None
    records = _records_in(document, options, notes)
    return _table(file.name, lambda: enumerate(records, start=1), "record", notes)


def json_lines(file: Copy, encoding: str) -> Records:
    for number, text in _lines(file, encoding):
        try:
            yield number, parse_json(text)
        except ValueError as error:
            problem = str(error).replace(" at line 1, column ", " at column ")
            raise bad_file(f"Line {number}: {problem}") from None


def _lines(file: Copy, encoding: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.text(encoding), start=1):
        # Each of several files that were joined may have brought a byte-order mark.
        if text := line.strip("\ufeff\x1a \t\n"):
            yield number, text


def _has_an_object_per_line(file: Copy, encoding: str) -> bool:
    first_two = [text for _, text in islice(_lines(file, encoding), 2)]
    with suppress(ValueError):
        return len(first_two) == 2 and isinstance(parse_json(first_two[0]), dict)
    return False


def _records_in(document: Any, options: ImportOptions, notes: list[str]) -> list[Any]:
    """An array, an object that wraps one as APIs do, or a single object."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    arrays: dict[str, list[Any]] = {
        name: member
        for name, member in document.items()
        if isinstance(member, list) and all(isinstance(record, dict) for record in member)
    }
    listed = excerpt(", ".join(arrays), 400)
    if options.sheet is not None:
        if options.sheet not in arrays:
            raise bad_file(f"--records: the arrays of objects in the file are {listed}.")
        return arrays[options.sheet]
    named = options.named_columns
    filled = [name for name in arrays if arrays[name]]
    is_wrapper = filled or (arrays and len(arrays) == len(document))
    if not is_wrapper or (named and has_all((0, list(document)), named)):
        return [document]
    if len(filled) > 1:
        raise bad_file(
            f"The file has several arrays of objects: {listed}. Name one with --records."
        )
    name = next(iter(filled or arrays))
    notes.append(f"Took the records in {excerpt(name)}, and nothing around them.")
    return arrays[name]


def _table(name: str, records: Callable[[], Records], unit: str, notes: list[str]) -> Table:
    keys: dict[str, Any] = {}
    for number, record in records():
        if not isinstance(record, dict):
            raise bad_file(f"{unit.title()} {number} is not a JSON object.")
        if "" in record:
            raise bad_file(f"{unit.title()} {number} has an empty key, which can name no field.")
        keys |= record
        if len(keys) > MAX_OBSERVATION_FIELDS:
            most = f"{MAX_OBSERVATION_FIELDS:,}"
            raise bad_file(f"By {unit} {number}, the objects have over {most} different keys.")
    header = list(keys)

    def rows() -> Iterator[Row]:
        for number, record in records():
            if record:
                yield number, [Parsed(record[key]) if key in record else "" for key in header]

    return Table(name, None, header, rows, notes, unit)
