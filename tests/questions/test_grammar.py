"""What a condition's text means, with no server."""

from datetime import UTC, date, datetime, timedelta
from random import Random

import pytest

from neotoma import NeotomaError
from neotoma._client.filters import filters_of
from neotoma._documents.conditions import Question, conditions
from neotoma._documents.grammar import MAX_CHARACTERS, MAX_DEPTH
from neotoma._documents.times import Clock

TEXT = {"type": "text"}
FIELDS = {
    **dict.fromkeys(["s", "t", "signed in at", "not done", "(net)", "a.b"], TEXT),
    "n": {"type": "integer"},
    "meta": {"type": "map"},
    "due": {"type": "date"},
}
A, B, ONE = ("s", "=", "a"), ("t", "=", "b"), ("n", "=", 1)


@pytest.mark.parametrize(
    "value",
    [
        *("salt and pepper", "O'Dowd", "'Tis", "this or that", "cats and dogs in space", "a=b"),
        *('"Salt" and "Pepper"', '"Hi" she said', "smile :)", "a (b or t=c)", "not now", ""),
        *(" padded ", "Q AND A", "http://x/?a=1&&b=2", "rock and", "up and (away)", "C:\\temp\\"),
    ],
)
def test_text_that_can_only_be_a_value_stays_one(value):
    assert conditions([f"s={value}"], FIELDS) == [("s", "=", value)]


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        *((text, A) for text in ('s="a"', "s == a", "s = 'a' ", "((s=a))", '"s"=a', 's:="a"')),
        ("s<>a", ("s", "!=", "a")),
        (r's="a \"b\" and t=b"', ("s", "=", 'a "b" and t=b')),
        (r's:="\"a\" or t=b)"', ("s", "=", '"a" or t=b)')),
        ("s=a or t=b and n=1", {"any": [A, {"all": [B, ONE]}]}),
        ("(s=a OR t=b) AND NOT n=1", {"all": [{"any": [A, B]}, {"none": [ONE]}]}),
        ("not(s=a||b)", {"none": [("s", "=", "a||b")]}),
        ('s:="a" && t="b"', {"all": [A, B]}),
        ("s=salt and pepper and t=b", {"all": [("s", "=", "salt and pepper"), B]}),
        ("s is null or t IS NOT NULL", {"any": [("s", "missing"), ("t", "exists")]}),
        ("(s=f(x) or t missing)", {"any": [("s", "=", "f(x)"), ("t", "missing")]}),
        ("s exists and x contains y", {"all": [("s", "exists"), ("x", "contains", "y")]}),
        ("s in (a, 'b, c', O'Dowd) or n=1", {"any": [("s", "in", ["a", "b, c", "O'Dowd"]), ONE]}),
        ('(s IN ("a)", "b or t=b"))', ("s", "in", ["a)", "b or t=b"])),
        *((f"s in {items}", ("s", "in", ["a", "b"])) for items in ("a,b", "['a','b']", "[a, b]")),
        ("s in ()", ("s", "in", [])),
        ("meta.kind=pref", (("meta", "kind"), "=", "pref")),
        ('meta."a.b".c exists', (("meta", "a.b", "c"), "exists")),
        ("x.y=z", {"any": [("x.y", "=", "z"), (("x", "y"), "=", "z")]}),
        *((f"{name}=x", (name, "=", "x")) for name in ("signed in at", "not done", "(net)", "a.b")),
        *((f"{name}=x", (name, "=", "x")) for name in ("Logged In", "Sum (USD)", "q and a", "not")),
        ("due=2026-05-01", ("due", "=", date(2026, 5, 1))),
        ("x=1h", ("x", "=", "1h")),
        ("s<today", ("s", "<", "today")),
    ],
)
def test_meanings(text, meaning):
    assert conditions([text], FIELDS) == [meaning]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("(s=a or t=b", "not closed"),
        ("(s=a) t=b", "Expected `and` or `or`"),
        ("(s=a) or b", "not a condition"),
        ("n=1 or 2", "not a finite number"),
        ("due<today Mars/Olympus", "not a time zone"),
        ("due>999999999w", "outside the years"),
        ("s=" + "a" * MAX_CHARACTERS, "at most 100,000 characters"),
        ("(" * 50_000 + "s=a", "nest at most"),
        ("s=a or " + "not " * (MAX_DEPTH + 1) + "s=a", "nest at most"),
        (" or ".join(["s=a"] * 10_000), "at most 100 comparisons"),
    ],
    ids=lambda each: each[:20],
)
def test_refusals(text, words):
    with pytest.raises(NeotomaError, match=words):
        conditions([text], FIELDS)


def test_random_trees_read_back_from_their_text():
    random = Random(1)

    def tree(depth):
        """Its text, its meaning, and how tightly it binds."""
        kind = random.choice(["leaf", "none", "all", "any"]) if depth else "leaf"
        if kind == "leaf":
            value = "".join(random.choices(["a", " and ", "t=", "(", ")", '"', "'", "\\"], k=4))
            spelled = value.replace("\\", "\\\\").replace('"', '\\"')
            return f's{random.choice(["=", " == ", ":="])}"{spelled}"', ("s", "=", value), 3
        binding = {"any": 0, "all": 1, "none": 2}[kind]
        parts = [tree(depth - 1) for _ in range(1 if kind == "none" else 2)]
        texts = [text if own > binding else f"({text})" for text, _, own in parts]
        text = f"not {texts[0]}" if kind == "none" else [" or ", " and "][binding].join(texts)
        return text, {kind: [meaning for _, meaning, _ in parts]}, binding

    for _ in range(500):
        text, meaning, _ = tree(4)
        assert conditions([text], FIELDS) == [meaning], text


def test_any_text_is_read_or_refused():
    random, outcomes = Random(2), set()
    pieces = [
        *FIELDS,
        *" ()[]\"'\\.,:=<>!\n\0é",
        *(" and ", " or ", "not ", " in ", " not in ", " contains ", " exists", "=", "=", "x"),
        *("today", " Asia/Tokyo", "1h", "0001-01-01", "1e999", "null", "{}"),
    ]
    for _ in range(5000):
        text = "".join(random.choices(pieces, k=random.randrange(12)))
        try:
            outcomes.add(bool(filters_of(conditions([text], FIELDS))))
        except NeotomaError:
            outcomes.add(False)
    assert outcomes == {True, False}


@pytest.mark.parametrize("start", ["", "s=", "(s in ", "s:="])
@pytest.mark.parametrize("piece", [" ", " and", " or (", '"', ' "\\', "(", "a.", " in"])
def test_the_longest_texts_end(start, piece):
    """A pattern that went back over the text would meet the suite's timeout."""
    text = start + piece * ((MAX_CHARACTERS - 10) // len(piece))
    try:
        assert len(conditions([text], FIELDS)) == 1
    except NeotomaError as error:
        assert len(error.message) < 300


def test_relative_times_count_from_the_moment_in_a_page_token(monkeypatch):
    now = datetime(2026, 5, 1, 23, 30, tzinfo=UTC)
    token = f"ab~{int(now.timestamp())}000000"
    clock = Clock(token)
    assert (clock.page_token, clock.carried("ab")) == ("ab", "ab")
    for text, hours in {"now": 0, "1h": -1, "2 days ago": -48, "+1w": 168, "in 60 min": 1}.items():
        assert clock.read(text) == now + timedelta(hours=hours)
    assert (clock.read("Yesterday"), clock.read("soon")) == (date(2026, 4, 30), None)
    assert clock.read("today Asia/Tokyo") == date(2026, 5, 2)
    monkeypatch.setenv("NEOTOMA_TIME_ZONE", "Asia/Tokyo")
    assert (clock.read("today"), clock.read("today UTC")) == (date(2026, 5, 2), date(2026, 5, 1))
    assert "'today' is 2026-05-02 in Asia/Tokyo." in clock.notes()
    assert (clock.carried("ab"), clock.carried("")) == (token, "")


def test_a_sort_may_be_spelled_as_in_sql():
    question = Question([], {"short desc": {}}, sort=["status ASC, amount desc", "short desc"])
    assert question.sort == ["status", "-amount", "short desc"]
