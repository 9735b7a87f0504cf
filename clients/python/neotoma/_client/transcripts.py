"""Conversations that took place elsewhere, kept as ordered `turn` entities.

A turn's key is its conversation and its own ID there, so adding it again adds nothing. New turns
are numbered on from their conversation's last, and search finds neighbours by those numbers.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import sha256
from itertools import count
from typing import Any

from neotoma._client.connection import Session
from neotoma._client.drafts import Draft, facts
from neotoma._client.entities import Snapshot, get_many
from neotoma._client.own_types import OwnType, evolving, write_all
from neotoma._client.queries import list_entities
from neotoma._client.steps import Operation
from neotoma._client.values import checked_flag, checked_text
from neotoma._protocol.errors import excerpt, invalid
from neotoma._protocol.identity import entity_id_by_key
from neotoma._protocol.limits import MAX_NAME_BYTES, MAX_VALUE_BYTES

# A character takes at most four bytes.
_MAX_TURN_CHARACTERS = MAX_VALUE_BYTES // 4 - 4


@dataclass(frozen=True, slots=True)
class Turn:
    """One speaker's words. `ref` tells it from the others of its conversation."""

    conversation: str
    ref: str
    speaker: str
    text: str
    time: datetime | None = None
    # The conversation's title.
    topic: str | None = None


@dataclass(slots=True)
class AddedTurns:
    added: int = 0
    changed: int = 0
    unchanged: int = 0
    left_out_as_erased: int = 0
    # Conversations whose ID another one had, and the IDs that they have instead.
    renamed: dict[str, str] = field(default_factory=dict)
    # None if nothing was written.
    position: int | None = None


def turn_type(prefix: str) -> OwnType:
    return OwnType(
        f"{checked_text(prefix, 'type_prefix')}turn",
        "One speaker's words in a conversation that took place elsewhere.",
        {
            "conversation": evolving("text", indexed=True),
            "ref": evolving("text"),
            "number": evolving("integer"),
            "speaker": evolving("text"),
            "time": evolving("timestamp"),
            "text": evolving("text"),
            "topic": evolving("text"),
        },
        {"group": "conversation", "order": "number", "text": "text", "speaker": "speaker"},
    )


def add_turns(
    session: Session,
    turns: Iterable[Turn],
    *,
    source: str | None = None,
    type_prefix: str = "",
    include_erased: bool = False,
    dry_run: bool = False,
) -> Operation[AddedTurns]:
    """Store the turns that are new or changed. Each conversation's are given in order.

    Turns that were erased are left out, unless `include_erased`.
    """
    drafting = drafted_turns(session, turns, source, type_prefix, include_erased)
    result, patches, drafts = yield from drafting
    if drafts and not checked_flag(dry_run, "dry_run"):
        yield from write_all(session, patches)
        result.position = yield from write_all(session, drafts)
    return result


def drafted_turns(
    session: Session,
    turns: Iterable[Turn],
    source: str | None,
    type_prefix: str,
    include_erased: bool,
) -> Operation[tuple[AddedTurns, list[Draft], list[Draft]]]:
    """What would be added, the patches that it needs, and its drafts."""
    conversations, own = _by_conversation(turns), turn_type(type_prefix)
    patches = yield from own.patches(session)
    erased = set() if include_erased or patches else (yield from own.erased_ids(session))
    adding = _Adding(session, own.name, source, erased, is_first=bool(patches))
    for given in conversations.values():
        yield from adding.compare(given)
    return adding.result, patches, adding.drafts


class _Adding:
    def __init__(
        self, session: Session, type: str, source: str | None, erased: set[str], is_first: bool
    ) -> None:
        """If these are the first turns of their type, there is nothing to ask about."""
        self._is_first = is_first
        self.result = AddedTurns()
        self.drafts: list[Draft] = []
        self._session = session
        self._type = type
        self._source = source
        self._erased = erased

    def compare(self, given: Sequence[Turn]) -> Operation[None]:
        """Draft what one conversation's turns add to the stored ones."""
        turns, stored = yield from self._beside_stored(given)
        is_new = [ref not in stored for ref in turns]
        last_number = 0
        if any(is_new) and not self._is_first:
            last_number = yield from self._last_number(next(iter(turns.values())).conversation)
        # Where a new turn comes before a stored one, that and all after it move along.
        first_new = is_new.index(True) if any(is_new) else len(turns)
        kept = [stored[ref].fields.get("number") or 1 for ref in turns if ref in stored]
        if moved := kept[first_new:]:
            last_number = min(moved) - 1
        numbers = count(last_number + 1)
        for index, turn in enumerate(turns.values()):
            fields = _fields_of(turn) | ({"number": next(numbers)} if index >= first_new else {})
            self._draft(turn, fields, stored.get(turn.ref))

    def _beside_stored(
        self, given: Sequence[Turn]
    ) -> Operation[tuple[dict[str, Turn], dict[str, Snapshot]]]:
        """Both by `ref`. IDs such as "1" recur in unrelated files, which must not overwrite."""
        turns, name, copies = given, given[0].conversation, count(2)
        while True:
            ids = {turn.ref: entity_id_by_key(self._type, _key_of(turn)) for turn in turns}
            found = yield from get_many(self._session, () if self._is_first else ids.values())
            stored = {ref: found[each] for ref, each in ids.items() if each in found}
            if not _is_another_conversation(turns, stored):
                break
            other = self.result.renamed[name] = f"{name} ({next(copies)})"
            turns = [replace(turn, conversation=other) for turn in given]
        wanted = {t.ref: t for t in turns if t.ref in stored or ids[t.ref] not in self._erased}
        self.result.left_out_as_erased += len(turns) - len(wanted)
        return wanted, stored

    def _last_number(self, conversation: str) -> Operation[int]:
        page = yield from list_entities(
            self._session,
            self._type,
            where=[("conversation", "=", conversation), ("number", "exists")],
            sort="-number",
            fields=["number"],
            page_size=1,
        )
        return int(page.items[0].fields["number"]) if page.items else 0

    def _draft(self, turn: Turn, fields: dict[str, Any], stored: Snapshot | None) -> None:
        if stored:
            fields = {name: new for name, new in fields.items() if new != stored.fields.get(name)}
            is_changed = bool(fields.keys() - {"number", "topic"})
            self.result.changed += is_changed
            self.result.unchanged += not is_changed
            if not is_changed:  # A conversation's new title is no reason to rewrite it all.
                fields.pop("topic", None)
        else:
            self.result.added += 1
        if fields:
            self.drafts.append(facts(self._type, fields, key=_key_of(turn), source=self._source))


def _by_conversation(turns: Iterable[Turn]) -> dict[str, list[Turn]]:
    grouped: dict[str, dict[str, Turn]] = defaultdict(dict)
    for index, turn in enumerate(turns):
        if not isinstance(turn, Turn):
            raise invalid(f"turns[{index}]", "Expected a neotoma.Turn.")
        for name in ("conversation", "ref", "speaker", "text"):
            checked_text(getattr(turn, name), f"turns[{index}].{name}")
        for part in _parts_of(turn):
            if grouped[part.conversation].setdefault(part.ref, part) != part:
                problem = f"{excerpt(part.conversation)} has two turns with the ID"
                raise invalid(
                    "", f"The conversation {problem} {excerpt(part.ref)}.", "INVALID_FILE"
                )
    return {name: list(by_ref.values()) for name, by_ref in grouped.items()}


def _parts_of(turn: Turn) -> Iterator[Turn]:
    """Text that one value cannot hold goes on in further turns."""
    size = _MAX_TURN_CHARACTERS
    yield replace(turn, text=turn.text[:size]) if len(turn.text) > size else turn
    for number, start in enumerate(range(size, len(turn.text), size), 2):
        yield replace(turn, ref=f"{turn.ref}#{number}", text=turn.text[start : start + size])


def _key_of(turn: Turn) -> str:
    key = f"{turn.conversation.replace('%', '%25').replace('/', '%2F')}/{turn.ref}"
    return key if len(key.encode()) <= MAX_NAME_BYTES else sha256(key.encode()).hexdigest()


def _fields_of(turn: Turn) -> dict[str, Any]:
    names = ("conversation", "ref", "speaker", "time", "text", "topic")
    return {name: value for name in names if (value := getattr(turn, name)) is not None}


def _is_another_conversation(turns: Sequence[Turn], stored: Mapping[str, Snapshot]) -> bool:
    """An edit changes a turn's words. It does not also change who spoke when, in most turns."""
    unlike = sum(
        fields.get("text") != turn.text
        and (fields.get("speaker"), fields.get("time")) != (turn.speaker, turn.time)
        for turn in turns
        if turn.ref in stored and (fields := stored[turn.ref].fields)
    )
    return 2 * unlike > len(stored)
