"""A page of text within a budget of tokens, shared fairly among its sections."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# No model's tokenizer is at hand, so each match counts as a token. They are cut finer than real
# ones: a syllable or two, a digit, a letter among digits, a mark. docs/recall.md has the check.
_PIECE = re.compile(
    r"""
      (?<=\d)[A-Za-z] | [A-Za-z](?=[A-Za-z]?\d)
    | [A-Za-z]?[a-z]{0,2}[aeiouy][a-z]{0,2}
    | [A-Z]{2} | [a-z]{2}
    | "[,:;]? | \ (?=\d) | \ {2,4} | [^ ]
    """,
    re.VERBOSE,
)
_COMMON_WORD_LETTERS = 9
_LONG_WORD = re.compile(r"(?<![^\W\d_])[^\W\d_]{10,}")
_CHARACTERS_PER_TOKEN = 4
_NOTES_HEADING = "# Left out"
_SHORTEST_NOTE = "More than fits: raise max_tokens."


def estimated_tokens(text: str) -> int:
    """Never more for a page than the sum of its lines, so that those can be counted apart."""
    count = len(_PIECE.findall(text))
    # A long word is a rare one, or none at all, and so is cut finely.
    count += sum((len(word) - _COMMON_WORD_LETTERS + 1) // 3 for word in _LONG_WORD.findall(text))
    if not text.isascii():  # A token for each byte of a character but the first.
        count += sum((each > "\u07ff") + (each > "\uffff") for each in text)
    return max(count, -(-len(text) // _CHARACTERS_PER_TOKEN))


class Entry(NamedTuple):
    entity_id: str
    text: str
    # Entries are taken best first, but shown in this order, if they have one.
    place: tuple[int, ...] = ()


@dataclass
class Section:
    heading: str
    # Read only as far as there is room.
    entries: Iterable[Entry]
    # How to get the entries that there is no room for.
    advice: str
    # How many there are, if that is known before they are read.
    count: int | None = None
    # Its claim on the budget, against the others'. What it does not use goes to them.
    share: int = 1
    # What was never looked at, and how to get that.
    caveats: list[str] = field(default_factory=list)


class _Filling:
    def __init__(self, section: Section) -> None:
        self.section = section
        self.remaining = iter(section.entries)
        self.taken: list[Entry] = []
        self.costs: list[int] = []
        self.is_cut = False

    def load(self) -> float:
        return sum(self.costs) / self.section.share

    def cost_of(self, entry: Entry) -> int:
        heading = "" if self.taken else f"# {self.section.heading}\n"
        return estimated_tokens(f"{heading}{entry.text}\n")

    def notes(self) -> list[str]:
        section = self.section
        left = (section.count or 0) - len(self.taken)
        if not (self.is_cut or left > 0):
            return section.caveats
        amount = f"{left} more" if left > 0 else "more"
        return [f"{section.heading}: {amount}; {section.advice}", *section.caveats]


class Page:
    """The opening is always shown. The rest is whole entries, and notes of what is missing."""

    def __init__(self, opening: str, sections: Sequence[Section], max_tokens: int) -> None:
        self._opening = opening
        self._fillings = [_Filling(section) for section in sections]
        room = max_tokens - estimated_tokens(opening + "\n")
        self._fill(room)
        self._notes = self._room_for_notes(room)

    @property
    def shown(self) -> list[tuple[str, list[Entry]]]:
        return [
            (each.section.heading, sorted(each.taken, key=lambda entry: entry.place))
            for each in self._fillings
            if each.taken
        ]

    def text(self, if_empty: str) -> str:
        lines = [self._opening]
        if not any(each.taken or each.is_cut for each in self._fillings):
            lines.append(if_empty)
        for heading, entries in self.shown:
            lines += [f"# {heading}", *(entry.text for entry in entries)]
        return "\n".join([*lines, *self._notes])

    def _fill(self, room: int) -> None:
        wanting = list(self._fillings)
        while wanting:
            filling = min(wanting, key=_Filling.load)
            entry = next(filling.remaining, None)
            if entry is None or (cost := filling.cost_of(entry)) > room:
                filling.is_cut = entry is not None
                wanting.remove(filling)
            else:
                filling.taken.append(entry)
                filling.costs.append(cost)
                room -= cost

    def _room_for_notes(self, room: int) -> list[str]:
        """Gives back entries until the notes fit. Those say less, rather than take over a third."""
        while notes := [note for each in self._fillings for note in each.notes()]:
            names = ", ".join(each.section.heading for each in self._fillings if each.notes())
            ways = ([*notes], [f"Some of: {names}. Raise max_tokens."], [_SHORTEST_NOTE])
            for way in ways:
                lines = [_NOTES_HEADING, *way]
                if (cost := estimated_tokens("\n".join(lines))) <= room // 3:
                    break
            holding = [each for each in self._fillings if each.taken]
            if not holding or cost + sum(sum(each.costs) for each in holding) <= room:
                return lines
            # A section's first entry goes last, and then the later sections' before the earlier.
            fullest = max(
                reversed(holding), key=lambda each: each.load() if len(each.taken) > 1 else 0
            )
            fullest.taken.pop()
            fullest.costs.pop()
            fullest.is_cut = True
        return []
