"""Groups, paths, lenient comparisons and several sort keys, worded as entity_service.proto does.

Entities are plain dicts here, and conditions are as the Python client takes them. Nothing is shared
with the server: no comparable texts, patterns or bounds.
"""

import operator
from datetime import UTC, date, datetime, time
from decimal import Decimal, InvalidOperation
from zoneinfo import ZoneInfo

RANGES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
NUMBERS = [0, 5, -3, 10, 9.5, Decimal("5.00"), 2**53 + 1]
NUMERALS = ["5", "05", "-3", "10", "9.50", ".5", "+7", str(2**53), "1,5", "5 kg", "5\n"]
TIMES = [
    *(date(2026, 3, day) for day in (28, 29, 30)),
    datetime(2026, 3, 29, tzinfo=UTC),
    datetime(2026, 3, 29, 23, 30, tzinfo=UTC),
    datetime(2026, 3, 28, 11, tzinfo=UTC),
]
TIMES_AS_TEXT = [
    *("2026-03-29", "2026-02-29", "2024-02-29", "2026-13-01", "2026-03-29 23:30"),
    *("2026-03-29T23:30:00Z", "2026-03-30T01:30:00+02:00", "2026-03-28T20:00:00.5-0800"),
]
WORDS = ["open", "done", "", "a|b", "x" * 120, True]
SCALARS = [*NUMBERS, *NUMERALS, *TIMES, *TIMES_AS_TEXT, *WORDS]
# Lisbon's clocks change on the 29th.
ZONES = ["", "Europe/Lisbon", "Pacific/Auckland", "America/Los_Angeles"]
DECLARED = {
    "due": {"type": "date_or_timestamp"},
    "tags": {"type": "list", "strategy": "union"},
    "prefs": {"type": "map", "strategy": "map"},
}
OPERANDS = {
    ("status",): WORDS[:3],
    ("n",): [*NUMBERS, "5"],
    ("at",): [*TIMES, "2026-03-29"],
    ("due",): TIMES,
    ("tags",): WORDS,
    ("prefs", "a"): [*WORDS, 5],
    ("meta", "a"): [*WORDS, 5],
    ("meta", "b", "c"): [*NUMBERS, *TIMES],
}
SORT_FIELDS = ["status", "due", "rank"]


def random_fields(random):
    def entry():
        return random.choice([*WORDS, 5, "5"])

    fields = {
        "status": random.choice(WORDS[:3]),
        "rank": random.randrange(3),
        "n": random.choice([*NUMBERS, *NUMERALS]),
        "at": random.choice([*TIMES, *TIMES_AS_TEXT]),
        "due": random.choice(TIMES),
        "tags": random.sample(WORDS, 2),
        "prefs": {random.choice("aab"): entry()},
        "meta": random.choice(
            [{"a": entry(), "b": {"c": random.choice(SCALARS)}}] * 5 + [{"a": None}, ["a"], "a"]
        ),
        # It makes the entity too large for one row.
        "bulk": "x" * 40_000 if random.random() < 0.25 else "x",
    }
    return {name: value for name, value in fields.items() if random.random() < 0.8}


def random_condition(random, depth=3):
    if depth and random.random() < 0.65:
        kind = random.choice(["all", "any", "any", "none", "lenient", "lenient"])
        count = 1 if kind == "lenient" else random.choice([0, 1, 2, 2, 2, 3])
        group = {kind: [random_condition(random, depth - 1) for _ in range(count)]}
        return group | ({"time_zone": random.choice(ZONES)} if kind == "lenient" else {})
    path = random.choice(list(OPERANDS))
    name = random.choice([*RANGES, "=", "=", "!=", "in", "contains", "exists", "missing"])
    if name in ("exists", "missing"):
        return path, name
    operands = random.sample(OPERANDS[path], 2)
    return path, name, operands if name == "in" else operands[0]


def listed(entities, where, sort):
    """The IDs that should be listed, in order."""
    found = [i for i, fields in entities.items() if all(holds(c, fields) for c in where)]
    found.sort(reverse=sort[0].startswith("-"))
    for key in reversed(sort):
        name = key.removeprefix("-")
        having = [i for i in found if name in entities[i]]
        having.sort(key=lambda i: _meaning(entities[i][name]), reverse=key != name)
        found = having + [i for i in found if name not in entities[i]]
    return found


def holds(condition, fields, zone=None):
    if isinstance(condition, dict):
        kind = next(iter(condition))
        if kind == "lenient":
            zone = ZoneInfo(condition["time_zone"] or "UTC")
        results = [holds(each, fields, zone) for each in condition[kind]]
        return {"any": any(results), "none": not any(results)}.get(kind, all(results))
    path, name, *operands = condition
    value = fields
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if value is None or name in ("exists", "missing"):
        return name == ("missing" if value is None else "exists")
    (operand,) = operands
    if name == "contains":
        if isinstance(value, list):
            return _meaning(operand) in map(_meaning, value)
        return isinstance(value, str | dict) and isinstance(operand, str) and operand in value
    if name in RANGES:
        return _compares(value, RANGES[name], operand, zone)
    wanted = operand if name == "in" else [operand]
    return any(_equals(value, each, zone) for each in wanted) != (name == "!=")


def _meaning(value):
    if isinstance(value, date):
        return "time", (_instant(value), isinstance(value, datetime))
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return "number", Decimal(str(value))
    return type(value).__name__, value


def _instant(moment):
    if not isinstance(moment, datetime):
        return datetime.combine(moment, time(), UTC)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _equals(value, operand, zone):
    if zone and isinstance(operand, date):
        return _compares(value, operator.eq, operand, zone)
    return _meaning(value) == _meaning(operand)


def _compares(value, compare, bound, zone):
    family, content = _meaning(bound)
    if zone and isinstance(value, str):
        value = _spelled(value, family)
    if _meaning(value)[0] != family:
        return False
    if family != "time":
        return compare(_meaning(value)[1], content)
    if isinstance(bound, datetime):
        return compare(_instant(value), bound)
    if isinstance(value, datetime):
        value = (value.astimezone(zone or UTC) if value.tzinfo else value).date()
    return compare(value, bound)


def _spelled(text, family):
    read = {"number": Decimal, "time": datetime.fromisoformat}.get(family)
    try:
        return read(text) if read and text == text.strip() else text
    except (ValueError, InvalidOperation):
        return text
