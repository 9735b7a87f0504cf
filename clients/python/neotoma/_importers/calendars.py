"""Reads the events or the to-dos of an iCalendar file, as records with the built-in types' fields.

A series is one record, with its rule. An occurrence that was changed is another.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from neotoma._documents.results import counted
from neotoma._importers.files import Text, bad_file
from neotoma._importers.tables import ImportOptions, Table, table_of_records

_TYPES = {"VEVENT": "event", "VTODO": "task", "VJOURNAL": "note"}
_FIELDS = {
    "UID": "external_id",
    "SUMMARY": "title",
    "DTSTART": "starts_at",
    "DTEND": "ends_at",
    "COMPLETED": "completed_at",
    "ATTENDEE": "attendees",
    "CATEGORIES": "tags",
    "RRULE": "recurrence",
    "RDATE": "recurrence_additions",
    "EXDATE": "recurrence_exceptions",
}
_LISTS = ("ATTENDEE", "CATEGORIES", "RDATE", "EXDATE")


def read_calendar(text: Text, options: ImportOptions) -> Table:
    entries = list(_entries(text))
    counts = Counter(kind for kind, _, _ in entries)
    present = [kind for kind in _TYPES.values() if counts[kind]]
    if options.sheet is not None and options.sheet not in _TYPES.values():
        raise bad_file("--records: a calendar's are event, task and note.", sheet=None)
    kind = options.sheet or (options.type if options.type in present else [*present, "event"][0])
    records = [_record(entry, zone) for of_kind, entry, zone in entries if of_kind == kind]
    notes = list(text.notes)
    for other in present:
        if other != kind:
            notes.append(f"Left out {counted(counts[other], other)}. Give --records {other}.")
    if series := sum("recurrence" in record for record in records):
        count = counted(series, f"repeating {kind}")
        notes.append(f"Stored {count} once, at the first time, with the rule in `recurrence`.")
    return table_of_records(text.file.name, lambda: enumerate(records, 1), "entry", notes, kind)


def content_lines(text: Text) -> str:
    """Of iCalendar or vCard. Space that ends a line is kept only where the next continues it."""
    whole = "".join(line.lstrip("\ufeff") for line in text.lines()).strip("\x1a \t\n")
    return re.sub(r"(?<![ \t])[ \t]+\n(?![ \t])", "\n", whole)


def _entries(text: Text) -> Iterator[tuple[str, Any, tzinfo | None]]:
    """Each with its type, and with its calendar's zone."""
    from icalendar import Calendar  # Slow to load.

    whole = content_lines(text)
    if not whole.upper().endswith("END:VCALENDAR"):  # The library would drop the last calendar.
        raise bad_file("The iCalendar file does not end with END:VCALENDAR. It may be cut short.")
    try:
        calendars = Calendar.from_ical(f"{whole}\n".encode(), multiple=True)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise bad_file(f"The iCalendar file is damaged: {error}") from None
    if not calendars:
        raise bad_file("The iCalendar file is damaged: a BEGIN has no END.")
    for calendar in calendars:
        zone = None
        with suppress(KeyError, ValueError, OSError):
            zone = ZoneInfo(str(calendar["X-WR-TIMEZONE"]))
        for entry in calendar.walk():
            if unparsed := [problem for name, problem in entry.errors if name is None]:
                raise bad_file(f"The iCalendar file is damaged: {unparsed[0]}")
            if entry.name in _TYPES:
                yield _TYPES[entry.name], entry, zone


def _record(entry: Any, zone: tzinfo | None) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for name, found in entry.items():
        properties = found if isinstance(found, list) else [found]
        texts = [text for each in properties for text in _texts(each, zone) if text]
        if texts and name != "DTSTAMP":  # Some programs set it to the time of the export.
            field = _FIELDS.get(name, name.lower().replace("-", "_"))
            record[field] = texts if name in _LISTS or len(texts) > 1 else texts[0]
    if isinstance(record.get("status"), str):
        record["status"] = record["status"].lower()
    if occurrence := _value(entry, "RECURRENCE-ID"):
        if isinstance(occurrence, datetime) and occurrence.tzinfo:
            occurrence = occurrence.astimezone(UTC)
        if "external_id" in record:
            record["external_id"] = f"{record['external_id']}/{_time(occurrence, None)}"
    if (start := _value(entry, "DTSTART")) and (end := _end(entry, start)):
        field = "ends_at" if entry.name == "VEVENT" else "due"
        record[field] = _time(end, None if "TZID" in entry["DTSTART"].params else zone)
    if "recurrence" in record and start and (named := entry["DTSTART"].params.get("TZID")):
        record["timezone"] = str(named)  # The rule keeps to this zone's clocks.
    return record


def _value(entry: Any, name: str) -> Any:
    """None unless the entry has one that could be read."""
    return None if name in dict(entry.errors) else getattr(entry.get(name), "dt", None)


def _end(entry: Any, start: Any) -> date | None:
    """Where DTEND does not say it as it is. That of whole days is the day after the last."""
    end, duration = _value(entry, "DTEND"), _value(entry, "DURATION")
    if type(start) is date:
        end = end or (duration and start + duration)
        return max(start, end - timedelta(days=1)) if type(end) is date else None
    if end or not (isinstance(duration, timedelta) and isinstance(start, datetime)):
        return None
    # Days go by the clock on the wall, and hours do not.
    day = start + timedelta(days=duration.days)
    rest = timedelta(seconds=duration.seconds)
    return (day.astimezone(UTC) + rest).astimezone(day.tzinfo) if day.tzinfo else day + rest


def _texts(found: Any, zone: tzinfo | None) -> list[str]:
    if isinstance(found, str):
        return [re.sub("^mailto:", "", found, flags=re.IGNORECASE).strip()]
    parts = getattr(found, "dts", None) or getattr(found, "cats", None)
    if parts and parts[0] is not found:  # A single time lists itself.
        return [text for part in parts for text in _texts(part, zone)]
    if isinstance(moment := getattr(found, "dt", None), date):
        # A zone that is named but unknown is not the calendar's.
        return [_time(moment, None if "TZID" in found.params else zone)]
    written = found.to_ical()
    return [written.decode() if isinstance(written, bytes) else written]


def _time(moment: date, zone: tzinfo | None) -> str:
    if isinstance(moment, datetime) and not moment.tzinfo:
        moment = moment.replace(tzinfo=zone)
    return moment.isoformat()
