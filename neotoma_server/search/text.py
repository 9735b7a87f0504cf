"""Text as search sees it: an entity's document, the terms of any text, and a hit's snippet.

A *document* is an entity's keys and winning values, as text by field. Documents and queries, in
any script, become *terms* by the same steps. Terms are stored, so a change to those steps needs a
new `_VERSION`, at which each keyword index is built again. They follow Unicode 14.0.
"""

import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import Stemmer

from neotoma._protocol.unicode import is_known, known_parts, nfc
from neotoma.v1 import schema_pb2
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.fields import HEAD, Element, FieldState, MapField, map_key_of, shown_claims
from neotoma_server.core.limits import MAX_SEARCHED_CHARACTERS
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import NULL, number_of, timestamp_text
from neotoma_server.store import Connection
from neotoma_server.store.entities import CellReader, StoredEntity, cells_of
from neotoma_server.store.packing import unpack_cell

# Text by field.
Document = dict[str, str]
# No field has this name.
KEYS = ""

_VERSION = 4
_MAX_WORD_CHARACTERS = 64
# Each of these characters is a syllable or a word by itself: Han and Hangul.
_SYLLABLES = "\u3005\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
# Thai, Lao, Myanmar, Khmer and kana.
_UNSPACED = _SYLLABLES + "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"
_RUNS = re.compile(f"([{_UNSPACED}]+)|([^ {_UNSPACED}]+)")
_SYLLABLE = re.compile(f"[{_SYLLABLES}]")
# Marks that people leave out when they type: accents, Hebrew and Arabic vowels, the Arabic
# tatweel and variation selectors. In other scripts a mark is part of the spelling.
_OPTIONAL_MARK = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640"
    "\u064b-\u065f\u0670\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
# Letters whose accent Unicode does not separate.
_PLAIN_LETTERS = {"æ": "ae", "œ": "oe", "þ": "th", **dict(zip("øđðħıł", "oddhil", strict=True))}
_ZERO_WIDTH_SPACE = "\u200b"
_MODIFIER_APOSTROPHE = "\u02bc"

# They shape an English question and say nothing of its subject. Those that are also names, such
# as Will, May, US and IT, are left out.
_FUNCTION_WORDS = """
    a about after all also am an and any are as at be because been before being both but by could
    d did do does doing during each for from had has have having he her here hers herself him
    himself his how i if in into is its itself ll m me my myself of on or our ours re s shall she
    should so some such t than that the their theirs them themselves then there these they this
    those to ve was we were what when where which while who whom whose why with would you your
    yours yourself
"""
_STOP_WORDS = frozenset(_FUNCTION_WORDS.split())

# What the English stemmer takes off or alters, so that a word can be longer than its term.
_ENGLISH_ENDINGS = """
    ability able al alism ality alize ally ance ancy ant ate ately ation ational ative ator ed edly
    ement ence ency ent ently er ful fully fulness ible ic ical ically icate ied ies ing ingly ion
    ional ism ities ity ive ively iveness ivity ization ize ized izer izing ly ment ness ous ously
"""
_ENDINGS = _ENGLISH_ENDINGS.split()

# With its accents, and the vowel signs of Devanagari and Tamil, which stemmers need.
_SPELLED_WORD = re.compile(r"(?:[^\W\d_]|[\u0900-\u0963\u0b80-\u0bd7])+")
_DATE = re.compile(r"(?<!\d)\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])(?!\d)", re.ASCII)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = _MONTHS.split()
_ORDINAL_DAY = re.compile(r"(\d\d?)(?:st|nd|rd|th)", re.ASCII)
# Before a term, it marks a word of a speaker's name. No term of a text has it.
SPEAKER = "@"

_SNIPPET_CHARACTERS = 200
_TITLE_CHARACTERS = 200
_NAMING_FIELDS = ("name", "title", "subject")


def document_for(
    connection: Connection, space: str, stored: StoredEntity | None
) -> Document | None:
    """None unless the entity is live."""
    if stored is None or stored.survivor_id or not stored.state.is_live:
        return None
    if stored.is_spilled:
        packed = CellReader(connection, space, stored.entity_id).in_order()
        return _document_of(stored.state.keys, ((key, unpack_cell(cell)) for key, cell in packed))
    return _document_of(stored.state.keys, cells_of(stored.state))


def _document_of(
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


class _Stemmers(threading.local):
    def __init__(self, languages: Iterable[str]) -> None:
        # A stemmer cannot be shared by threads. Its cache costs more than it saves.
        self.english = Stemmer.Stemmer("english", 0)
        self.others = [Stemmer.Stemmer(language, 0) for language in languages]


class Analyzer:
    """Makes terms. A word gives its English stem, and its stem in each other language that differs.

    Nothing says which language a text is in, and a query is too short to tell.
    """

    def __init__(self, languages: Iterable[str] = ()) -> None:
        others = sorted(set(languages) - {"english"})
        # Analyzers of the same name make the same terms.
        self.name = " ".join([str(_VERSION), *others])
        self._stemmers = _Stemmers(others)

    def terms_of(self, text: str) -> list[str]:
        return self._stemmed(_words_of(text)) + self._other_stems(text, ())

    def indexed_terms(
        self, entity_type: str, document: Document, sequence: schema_pb2.Sequence
    ) -> tuple[list[str], int]:
        """The terms, and how many of them make up the entity's length, which only its words do.

        The others are its type's name, its dates as people say them, and its speaker.
        """
        text = " ".join(document.values())
        dates = (f"{int(day)} {_MONTH_NAMES[int(month) - 1]}" for month, day in _DATE.findall(text))
        speaker = document.get(sequence.speaker_field, "") if sequence.speaker_field else ""
        own, others = self.terms_of(text), self.terms_of(" ".join([entity_type, *dates]))
        return [*own, *others, *(SPEAKER + term for term in self.terms_of(speaker))], len(own)

    def query_terms(self, text: str) -> list[str]:
        """Distinct and sorted. Function words count only if there is nothing else."""
        words = _words_of(text)
        words += [day[1] for word in words if (day := _ORDINAL_DAY.fullmatch(word))]
        telling = [word for word in words if word not in _STOP_WORDS]
        others = self._other_stems(text, _STOP_WORDS if telling else ())
        return sorted({*self._stemmed(telling or words), *others})

    def unfinished(self, text: str) -> tuple[str, set[str]]:
        """The last word, and the terms that it could still come to have but which it does not
        begin: "meeti" may become "meeting", whose term is "meet"."""
        word = "".join(_words_of(text)[-1:])[:_MAX_WORD_CHARACTERS]
        finished = [
            word + ending[typed:]
            for ending in _ENDINGS
            for typed in range(len(ending))
            if word and word.endswith(ending[:typed])
        ]
        return word, {term for term in self._stemmed(finished) if not term.startswith(word)}

    def _stemmed(self, words: list[str]) -> list[str]:
        short = [word[:_MAX_WORD_CHARACTERS] for word in words]
        stems: list[str] = self._stemmers.english.stemWords(short)
        return stems

    def _other_stems(self, text: str, ignored: Container[str]) -> list[str]:
        if not self._stemmers.others:
            return []
        stems, known = [], " ".join(known_parts(text))
        for word in _SPELLED_WORD.findall(unicodedata.normalize("NFKC", known).lower()):
            if word not in ignored and len(word) <= _MAX_WORD_CHARACTERS:
                own = {folded(stemmer.stemWord(word)) for stemmer in self._stemmers.others}
                stems += sorted(own - {"", *self._stemmed([folded(word)])})
        return stems


def folded(text: str) -> str:
    """Without case, accents or compatibility forms, and with spaces for all that parts words."""
    if text.isascii():
        return text.encode().translate(_FOLDED_ASCII).decode()
    return nfc("".join(map(_folded_character, text)))


def _words_of(text: str) -> list[str]:
    text = folded(text)
    if text.isascii():
        return text.split()
    words: list[str] = []
    for unspaced, word in _RUNS.findall(text):
        if word or len(unspaced) == 1:
            words.append(word or unspaced)
        else:  # Without a dictionary, any pair of neighbours may be a word.
            words += map(str.__add__, unspaced, unspaced[1:])
            words += _SYLLABLE.findall(unspaced)
    return words


@lru_cache(maxsize=2**15)
def _folded_character(character: str) -> str:
    if not is_known(character):  # Most newer ones are pictures or Han, so each is a word.
        return f" {character} "
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    if unicodedata.category(character).startswith("S") and not parts.isalnum():
        return f" {character} " if _is_picture(character) else " "
    spelling = "".join(map(_folded_part, _OPTIONAL_MARK.sub("", parts)))
    # A sign such as ™ is not part of the word before it.
    return f" {spelling} " if unicodedata.category(character) == "So" else spelling


def _folded_part(part: str) -> str:
    category = unicodedata.category(part)
    if part in (_ZERO_WIDTH_SPACE, _MODIFIER_APOSTROPHE):
        return " "
    if category == "Cf":  # Such as a soft hyphen or a joiner.
        return ""
    if category == "Nd":
        return str(unicodedata.digit(part))
    return _PLAIN_LETTERS.get(part, part) if category[0] in "LMN" else " "


def _is_picture(character: str) -> bool:
    return unicodedata.category(character) == "So" and character >= "\u2600"


_FOLDED_ASCII = "".join(_folded_character(chr(code)) for code in range(128)).encode().ljust(256)


def title_of(document: Document, schema: TypeSchema) -> str:
    """What a person would call the entity: its name, or who spoke when, or its key."""
    title = next((document[name] for name in _NAMING_FIELDS if name in document), "")
    speaker = schema.message.sequence.speaker_field
    if speaker and not title:
        names = (speaker, *sorted(schema.dated)[:1], "topic")
        title = ", ".join(document[name] for name in names if name in document)
    words = " ".join((title or document.get(KEYS, ""))[: 2 * _TITLE_CHARACTERS].split())
    return words if len(words) <= _TITLE_CHARACTERS else f"{words[: _TITLE_CHARACTERS - 1]}…"


def snippet_of(
    document: Document, weights: Mapping[str, float], analyzer: Analyzer
) -> tuple[str, str]:
    """A field, and its passage with the weightiest terms. Failing that, the longest's start."""
    if not document:
        return KEYS, ""
    # Looking for how each term begins spares analysing most of a long text.
    beginnings = [term[:-1] if len(term) > 2 else term for term in weights]
    best_weight, most = 0.0, sum(weights.values())
    fields = sorted(document, key=lambda field: (field == KEYS, -len(document[field])))
    best = fields[0], next(passages_of(document[fields[0]], _SNIPPET_CHARACTERS))
    for field in fields:
        for start, end in passages_of(document[field], _SNIPPET_CHARACTERS):
            passage = document[field][start:end]
            if any(map(folded(passage).__contains__, beginnings)):
                terms = set(analyzer.terms_of(passage))
                weight = sum(weight for term, weight in weights.items() if term in terms)
                if weight > best_weight:
                    best_weight, best = weight, (field, (start, end))
            if best_weight == most:
                break
    field, (start, end) = best
    words = " ".join(document[field][start:end].split())
    return field, "…" * (start > 0) + words + "…" * (end < len(document[field]))
