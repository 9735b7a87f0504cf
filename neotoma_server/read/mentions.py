"""Finds where others have written down a person's names and identifiers.

It reads the log, and not the search index: what was corrected, retracted or deleted is in no index,
and holds the name all the same. So may the reasons that the log cites.

A name matches as whole words, whatever their case and accents and whatever stands between them.
A phone number matches by its last digits, however they are grouped.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.kinds import ERASABLE_KINDS
from neotoma_server.core.records import Record, facts_of
from neotoma_server.read.view import View
from neotoma_server.store import log, sources

_PERSONAL_NAME = re.compile("(full_?|display_?|nick_?|legal_?|maiden_?)?names?|alias(es)?")
_PART_OF_A_NAME = re.compile("(first|last|given|family|sur)_?name")
_IDENTIFIER = re.compile("(.*_)?(e_?mails?|phones?|mobile|handles?|username)(_address|_number)?")
# Scripts that are written without spaces, in which each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u11ff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|\d+|[^\W\d_{_UNSPACED}]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
_PHONE = re.compile(r"\+?\(?\d(?:[ ()./-]{0,2}\d){6,}")
# Those that are left of a number without its country and its area.
_PHONE_DIGITS = 7
# Shorter than these, a word or a number is as likely to mean something else.
_MIN_LETTERS, _MIN_DIGITS = 3, 6
# Past this many, it is quicker to split every text into words than to look for each in it.
_MAX_ANCHORS = 200


class Name(NamedTuple):
    text: str
    # Such as a first name, which others may bear too.
    is_partial: bool = False


class Mention(NamedTuple):
    record: Record
    name: Name


def names_of(view: View, entity_ids: Collection[str]) -> set[Name]:
    """All that the entities have ever been called. Their keys count only beside a name."""
    names: set[Name] = set()
    keys: set[Name] = set()
    for record in log.entity_records(view.connection, view.space, entity_ids, view.head.position):
        rules = view.schema_of(record.entity_id).identity_rules
        identifying = {rule.fields[0] for rule in rules if len(rule.fields) == 1}
        if key := record.observation.key:
            (names if "@" in key else keys).add(Name(key, is_partial="@" not in key))
        for field, value in facts_of(record.observation).fields.items():
            for text in _texts_in(value):
                names.update(_names_in(field.lower(), text, field in identifying))
    found = names | keys if names else names
    return {name for name in found if not _is_too_short(name.text)}


def _names_in(field: str, text: str, is_identifying: bool) -> Iterator[Name]:
    if _PERSONAL_NAME.fullmatch(field):
        parts = text.replace(",", " ").split()
        yield Name(text)
        yield from (Name(part, is_partial=True) for part in parts if len(parts) > 1)
    elif _PART_OF_A_NAME.fullmatch(field):
        yield Name(text, is_partial=True)
    elif is_identifying or _IDENTIFIER.fullmatch(field):
        yield Name(text)


def _is_too_short(text: str) -> bool:
    letters = "".join(words_of(text))
    if letters.isdigit():
        return len(letters) < _MIN_DIGITS
    return len(letters) < _MIN_LETTERS - (not letters.isascii())


def mentions_of(view: View, names: Collection[Name]) -> Iterator[Mention]:
    """One for each observation that the caller may read, with the best name that it holds."""
    if not names:
        return
    finder = _Finder(names)
    wanted = log.Filter(kinds=ERASABLE_KINDS, readable_types=view.caller.readable_types())
    for record in log.records(view.connection, view.space, wanted, up_to=view.head.position):
        if found := finder.best_name_in(_texts_of(record.observation)):
            yield Mention(record, found)


def reasons_that_mention(view: View, names: Collection[Name]) -> dict[str, Name]:
    """By source. A link, a merge, a delete or a revert holds no reason, but cites one."""
    if not names:
        return {}
    finder = _Finder(names)
    reasons = sources.reasons(view.connection, view.space, view.caller.readable_types())
    return {
        source_id: found
        for source_id, content in reasons
        if (found := finder.best_name_in([content.decode(errors="replace")]))
    }


class _Finder:
    def __init__(self, names: Iterable[Name]) -> None:
        self._by_first_word: dict[str, list[tuple[list[str], Name]]] = defaultdict(list)
        self._by_last_digits: dict[str, Name] = {}
        for name in sorted(names):
            words = words_of(name.text)
            self._by_first_word[words[0]].append((words, name))
            if _PHONE.fullmatch(name.text):
                self._by_last_digits[_last_digits(name.text)] = name

    def best_name_in(self, texts: Iterable[str]) -> Name | None:
        found = (name for text in map(_folded, texts) for name in self._names_in(text))
        return min(found, key=lambda n: (n.is_partial, -len(n.text), n.text), default=None)

    def _names_in(self, text: str) -> Iterator[Name]:
        anchors = self._by_first_word
        if len(anchors) > _MAX_ANCHORS or any(map(text.__contains__, anchors)):
            words = _WORD.findall(text)
            for start, word in enumerate(words):
                for wanted, name in anchors.get(word, ()):
                    if words[start : start + len(wanted)] == wanted:
                        yield name
        for number in _PHONE.findall(text) if self._by_last_digits else ():
            if found := self._by_last_digits.get(_last_digits(number)):
                yield found


def words_of(text: str) -> list[str]:
    return _WORD.findall(_folded(text))


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())


def _last_digits(number: str) -> str:
    return "".join(filter(str.isdigit, number))[-_PHONE_DIGITS:]


def _texts_of(observation: Observation) -> Iterator[str]:
    facts, source, actor = facts_of(observation), observation.source, observation.on_behalf_of
    yield from filter(None, (observation.key, facts.reason, source.name, source.locator))
    yield from filter(None, (actor.id, actor.name))
    removed = (value for values in facts.removals.values() for value in values.values)
    for value in (*facts.fields.values(), *observation.link.properties.values(), *removed):
        yield from _texts_in(value)


def _texts_in(value: Value) -> Iterator[str]:
    match value.WhichOneof("kind"):
        case "text":
            yield value.text
        case "integer":
            yield str(value.integer)
        case "list":
            for element in value.list.values:
                yield from _texts_in(element)
        case "map":
            for key, element in value.map.entries.items():
                yield key
                yield from _texts_in(element)
