"""What people call entities, in place of their IDs."""

import re
from collections.abc import Iterable

from neotoma._cli.text import shown
from neotoma._web.gateway import Caller
from neotoma.errors import NeotomaError
from neotoma.operations.entities import Snapshot, get_many
from neotoma.operations.schemas import get_schema
from neotoma.values import ENTITY_ID, Reference, entity_type_of

NAMING_FIELDS = ("name", "title", "subject")
_DESCRIBING_FIELDS = ("email", "number", "external_id", "domain", "memo", "text", "body")
# A key that a client minted, or that is another entity's ID, tells a person nothing.
_MACHINE_KEY = re.compile(r"(\w+_)?[0-9a-f]{32,}")
_MOST_LOOKED_UP = 300
_MOST_SCHEMAS = 10
_MOST_CHARACTERS = 90


class Labels(dict[str, str]):
    """Notes the IDs that a template asks for, so that one call can then name them all."""

    def __init__(self) -> None:
        self.wanted: dict[str, None] = {}

    def __missing__(self, entity_id: str) -> str:
        if not ENTITY_ID.fullmatch(entity_id):
            return entity_id
        self.wanted[entity_id] = None
        return f"{entity_type_of(entity_id)} {entity_id[-32:-26]}"

    async def look_up(self, caller: Caller) -> None:
        wanted = list(self.wanted)[:_MOST_LOOKED_UP]
        found = await caller.ask(get_many, wanted, fields=NAMING_FIELDS + _DESCRIBING_FIELDS)
        unnamed: dict[str, list[str]] = {}
        for entity_id, snapshot in found.items():
            if label := _label_of(snapshot):
                self[entity_id] = clipped(label, _MOST_CHARACTERS)
            else:
                unnamed.setdefault(snapshot.type, []).append(entity_id)
        for entity_type, entity_ids in list(unnamed.items())[:_MOST_SCHEMAS]:
            await self._name_by_identity(caller, entity_type, entity_ids)

    async def _name_by_identity(self, caller: Caller, entity_type: str, ids: list[str]) -> None:
        try:
            rules = (await caller.ask(get_schema, entity_type)).identity
        except NeotomaError as error:
            if error.reason != "SCHEMA_NOT_FOUND":
                raise
            return
        for fields in rules[:1]:
            for entity_id, snapshot in (await caller.ask(get_many, ids, fields=fields)).items():
                if label := " · ".join(_texts(snapshot, fields)):
                    self[entity_id] = clipped(label, _MOST_CHARACTERS)


def clipped(text: str, max_characters: int) -> str:
    return text if len(text) <= max_characters else text[: max_characters - 1] + "…"


def _label_of(snapshot: Snapshot) -> str:
    keys = [key for key in snapshot.keys if not _MACHINE_KEY.fullmatch(key)]
    names = [*_texts(snapshot, NAMING_FIELDS), *keys, *_texts(snapshot, _DESCRIBING_FIELDS)]
    return names[0] if names else ""


def _texts(snapshot: Snapshot, fields: Iterable[str]) -> list[str]:
    values = (snapshot.fields.get(name) for name in fields)
    return [
        shown(value)
        for value in values
        if not isinstance(value, Reference | list | dict | None) and str(value).strip()
    ]
