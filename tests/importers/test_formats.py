"""vCard, iCalendar and Parquet."""

import io
import re
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from neotoma import NeotomaError
from tests.importers.reading import read

CARDS = """BEGIN:VCARD
VERSION:3.0
UID:c-1
FN:Roe\\, Kim
ORG:Kiln, Inc.;Glazes
EMAIL;TYPE=HOME:k@b.example
item1.EMAIL;TYPE=WORK,pref:kim@a.example
ADR:;;1 Quay;Ghent;;9000;Belgium
BDAY;X-APPLE-OMIT-YEAR=1604:1604-11-30
NOTE:One, two\\nthr
 ee
CATEGORIES:clay,friends
PHOTO;ENCODING=b:AAAA
END:VCARD
BEGIN:VCARD
VERSION:2.1
N;CHARSET=UTF-8;ENCODING=QUOTED-PRINTABLE:M=C3=BCller;J=C3=
=B6rg;;;
TEL;HOME:555-1
TEL;CELL;PREF:555-2
END:VCARD
BEGIN:VCARD
VERSION:4.0
FN:Al
TEL;VALUE=uri:tel:+1-555-3
BDAY:19880131
END:VCARD
""".replace("\n", "\r\n")

CALENDAR = """BEGIN:VCALENDAR
VERSION:2.0
BEGIN:VEVENT
UID:e-1
SUMMARY:Firing\\, weekly
DTSTART;TZID=W. Europe Standard Time:20260601T090000
DURATION:PT90M
RRULE:FREQ=WEEKLY
ATTENDEE;CN=Kim:MAILTO:kim@a.example
STATUS:CONFIRMED
BEGIN:VALARM
DESCRIPTION:Reminder
END:VALARM
END:VEVENT
BEGIN:VEVENT
UID:e-1
RECURRENCE-ID;TZID=Europe/Berlin:20260608T090000
DTSTART:20260609T070000Z
END:VEVENT
BEGIN:VEVENT
UID:e-2
DTSTART;VALUE=DATE:20260701
DTEND;VALUE=DATE:20260704
END:VEVENT
BEGIN:VTODO
UID:t-1
SUMMARY:Buy clay
DUE;VALUE=DATE:20260530
END:VTODO
END:VCALENDAR
""".replace("\n", "\r\n")


def test_cards_of_each_version_become_contacts(cli, space, saved):
    assert "Stored no field for PHOTO" in cli.text("import", saved(CARDS, "all.vcf"))
    contacts = {each.fields["name"]: each.fields for each in space.list("contact")}
    assert contacts["Roe, Kim"] == {
        "external_id": "c-1",
        "name": "Roe, Kim",
        "employer": "Kiln, Inc.",
        "department": "Glazes",
        "email": "kim@a.example",
        "other_email": ["k@b.example"],
        "address": "1 Quay, Ghent, 9000, Belgium",
        "city": "Ghent",
        "country": "Belgium",
        "birthday_original": "--11-30",
        "notes": "One, two\nthree",
        "tags": ["clay", "friends"],
    }
    assert contacts["Jörg Müller"]["phone"] == "555-2"
    assert contacts["Al"] == {"name": "Al", "phone": "+1-555-3", "birthday": date(1988, 1, 31)}
    assert cli.json("import", "all.vcf")["observations_added"] == 0


def test_a_calendar_becomes_events_and_tasks(cli, space, saved):
    printed = cli.text("import", saved(CALENDAR, "kiln.ics"))
    assert "Left out 1 task. Give --records task." in printed
    assert "Stored 1 repeating event once" in printed
    events = {each.fields["external_id"]: each.fields for each in space.list("event")}
    assert events["e-1"] == {
        "external_id": "e-1",
        "title": "Firing, weekly",
        "starts_at": datetime(2026, 6, 1, 7, tzinfo=UTC),
        "ends_at": datetime(2026, 6, 1, 8, 30, tzinfo=UTC),
        "duration": "PT1H30M",
        "recurrence": "FREQ=WEEKLY",
        "timezone": "W. Europe Standard Time",
        "attendees": ["kim@a.example"],
        "status": "confirmed",
    }
    assert events["e-1/2026-06-08T07:00:00+00:00"]["starts_at"].day == 9
    assert events["e-2"]["ends_at"] == date(2026, 7, 3)
    cli.text("import", "kiln.ics", "--records", "task")
    assert [each.fields["due"] for each in space.list("task")] == [date(2026, 5, 30)]


@pytest.mark.parametrize(
    ("start", "words"),
    [("DTSTART;TZID=Nowhere:20260609T070000", "--timezone"), ("DTSTART:soon", "not a date")],
)
def test_a_time_that_cannot_be_placed_is_a_bad_row(start, words):
    text = CALENDAR.replace("DTSTART:20260609T070000Z", start)
    assert words in read(text, {"starts_at": {"type": "date_or_timestamp"}})[1]


@pytest.mark.parametrize("text", [CARDS, CALENDAR], ids=["vcard", "ical"])
def test_a_file_that_is_cut_short_or_damaged_is_refused(text):
    lines = text.splitlines(keepends=True)
    for damaged in (lines[:-1], [*lines[:4], "no colon\r\n", *lines[4:]], lines + lines[:4]):
        with pytest.raises(NeotomaError, match=r"(vCard|iCalendar) file"):
            read("".join(damaged))


@pytest.mark.parametrize("text", [CARDS, CALENDAR], ids=["vcard", "ical"])
def test_a_file_reads_the_same_however_it_was_saved(text):
    padded = re.sub(r"\r\n(?! )", "  \r\n", text)
    for variant in (text.replace("\r", ""), text.encode("utf-16"), f"\n{text}\n\n", padded):
        assert read(variant) == read(text)


@pytest.fixture
def parquet():
    import pyarrow as arrow
    from pyarrow.parquet import write_table

    columns = {
        "id": [2**62 + 1, 2],
        "ratio": arrow.array([1.6, float("nan")], arrow.float32()),
        "price": [Decimal("19.90"), None],
        "at": arrow.array([1_000_000_001, None], arrow.timestamp("ns", "UTC")),
        "due_date": [date(2026, 4, 3), None],
        "more": [{"tags": ["a"]}, None],
        "raw": [b"\xff", None],
    }
    content = io.BytesIO()
    write_table(arrow.table(columns), content)
    return content.getvalue()


def test_parquet_values_stay_exact(parquet):
    assert read(parquet, {"at": {"type": "timestamp"}, "due_date": {"type": "date"}}) == [
        {
            "id": 2**62 + 1,
            "ratio": Decimal("1.6"),
            "price": Decimal("19.90"),
            "at": datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC),
            "due_date": date(2026, 4, 3),
            "more": {"tags": ["a"]},
            "raw": "/w==",
        },
        {"id": 2},
    ]


def test_parquet_that_cannot_be_read_says_why(parquet, monkeypatch):
    with pytest.raises(NeotomaError, match="The Parquet file cannot be read"):
        read(parquet[:-20])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(NeotomaError, match=r"pip install 'neotoma\[parquet\]'"):
        read(parquet)
