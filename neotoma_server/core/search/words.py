"""Turns text in any script into terms. Entities and queries go through the same steps.

Terms are stored, so a change here needs a migration that empties the search tables.
"""

import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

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


class _Stemmers(threading.local):
    def __init__(self) -> None:
        # A stemmer cannot be shared by threads. Its cache costs more than it saves.
        self.english = Stemmer.Stemmer("english", 0)


_stemmers = _Stemmers()


def terms_of(text: str) -> list[str]:
    return _stemmed(_words_of(text))


def query_terms(text: str) -> list[str]:
    """Distinct and sorted. Function words count only if there is nothing else."""
    words = _words_of(text)
    return sorted(set(_stemmed([word for word in words if word not in _STOP_WORDS] or words)))


def folded(text: str) -> str:
    """Without case, accents or compatibility forms, and with spaces for all that parts words."""
    if text.isascii():
        return text.encode().translate(_FOLDED_ASCII).decode()
    return unicodedata.normalize("NFC", "".join(map(_folded_character, text)))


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


def _stemmed(words: list[str]) -> list[str]:
    stems: list[str] = _stemmers.english.stemWords([word[:_MAX_WORD_CHARACTERS] for word in words])
    return stems


@lru_cache(maxsize=2**15)
def _folded_character(character: str) -> str:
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
