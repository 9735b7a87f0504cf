"""JSON and JSON Lines, read without a server."""

import json
from datetime import date
from decimal import Decimal

import pytest

from neotoma import NeotomaError
from neotoma._importers import formats
from tests.importers.reading import proposed, read

RECORDS = [{"id": "007", "name": "Zoë", "price": 19.5}, {"id": "008", "dueDate": "25.04.2026"}]
EXPECTED = [
    {"id": "007", "name": "Zoë", "price": Decimal("19.5")},
    {"id": "008", "due_date": date(2026, 4, 25)},
]
DOCUMENT = json.dumps(RECORDS, ensure_ascii=False, indent=2)
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
SAVED_AS = {
    "array": DOCUMENT,
    "lines": LINES,
    "wrapped": json.dumps({"count": 2, "errors": [], "data": RECORDS}),
    "blank lines and crlf": LINES.replace("\n", "\r\n\r\n"),
    "joined with marks": "".join(f"\ufeff{line}\n" for line in LINES.splitlines()),
    **{f"array in {name}": DOCUMENT.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "lines in utf-16": LINES.encode("utf-16"),
}


@pytest.mark.parametrize("variant", SAVED_AS)
def test_a_saved_file_reads_like_the_clean_one(variant):
    assert read(SAVED_AS[variant]) == EXPECTED


def test_an_array_is_read_under_the_name_of_json_lines():
    assert read(DOCUMENT, name="export.jsonl") == EXPECTED


def test_without_a_schema_values_and_keys_stay_as_they_are():
    text = '[{"userId": 1.10, "big": [18446744073709551616], "a": " x ", "b": "", "c": null}]'
    assert repr(read(text, {})) == repr(
        [{"a": " x ", "b": "", "big": [Decimal(2**64)], "c": None, "userId": Decimal("1.10")}]
    )


def test_values_are_converted_by_the_schema_and_numbers_are_never_ambiguous():
    fields = {
        "zip": {"type": "text"},
        "price": {"type": "decimal"},
        "seats": {"type": "integer"},
        "days": {"type": "list", "element_type": "date"},
    }
    text = '[{"zip": 1234, "price": 1.234, "seats": "12", "days": ["25 Apr 2026"]}, {"seats": 1.5}]'
    good, bad = read(text, fields, decimal_mark=",")
    days = [date(2026, 4, 25)]
    assert good == {"zip": "1234", "price": Decimal("1.234"), "seats": 12, "days": days}
    assert bad == "record 2, column 'seats': '1.5' is not a whole number."


def test_an_object_with_the_key_is_a_record_whatever_arrays_it_has():
    text = '{"id": 1, "lines": [{"sku": "a"}], "notes": [{"by": "b"}]}'
    assert [row["id"] for row in read(text, key_columns=("id",))] == [1]
    assert read(text, sheet="notes") == [{"by": "b"}]
    with pytest.raises(NeotomaError, match=r"'lines, notes'. Name one with --records"):
        read(text)


def test_a_key_is_text_or_a_number():
    rows = read('[{"id": null}, {"id": [1]}, {"n": 1}]', key_columns=("id",))
    assert [row.partition(": ")[2][:12] for row in rows] == [
        "The key is e",
        "A key or a s",
        "The key is e",
    ]


def test_the_proposal_follows_jsons_own_types():
    text = '[{"a": "12", "b": 1, "c": [1], "d": "2026-04-25", "e": 1}, {"b": 1.5, "e": {}}]'
    assert proposed(text) == {"a": "text", "b": "decimal", "c": "list", "d": "date", "e": None}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"a": 1}\n{"a": 2\n', "Line 2: .* is not JSON"),
        ('[{"a": 1},\n]', "line 2, column 1"),
        ('[{"a": 1}, 2]', "Record 2 is not a JSON object"),
        ('[{"a": 1, "a": 2}]', "the key 'a' twice"),
        ('[{"a": "NaN"},\n{"a": NaN}]', "NaN is not a finite number at line 2, column 7"),
        ("[" * 5000, "nested too deep"),
        ('[{"Price": 1}, {"price": 2}]', "keys 'Price' and 'price' are both"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unreadable_file_is_explained(content, words):
    with pytest.raises(NeotomaError, match=words):
        read(content)


def test_only_a_whole_document_is_bounded(monkeypatch):
    monkeypatch.setattr(formats, "MAX_DOCUMENT_BYTES", 10)
    assert read(LINES) == EXPECTED
    with pytest.raises(NeotomaError, match="Turn it into JSON Lines"):
        read(DOCUMENT)
