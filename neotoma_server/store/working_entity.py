"""An entity being changed in a transaction: what is loaded, and what must be written back."""

from collections.abc import Iterable, Mapping
from itertools import takewhile

from msgspec.structs import replace

from neotoma_server.core.claims import Register
from neotoma_server.core.fields import HEAD, Assertion, MapField
from neotoma_server.core.index_entries import (
    Entry,
    absences_of,
    entries_of,
    prefixes_indexed_alike,
    with_other_spellings,
)
from neotoma_server.core.names import type_of
from neotoma_server.core.queries import cell_comparable, comparables_of
from neotoma_server.core.records import Values
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.store import tables
from neotoma_server.store.conditions import comparables_document
from neotoma_server.store.entities import (
    KEYFRAME_INTERVAL,
    CellKey,
    CellReader,
    StoredEntity,
    add_cell,
    cells_of,
    status_of,
)
from neotoma_server.store.packing import compress, decompressed_size, encode, pack, unpack_cell
from neotoma_server.store.row_changes import RowChanges

# Past either of these, rewriting the whole row would make a write's cost depend on the history.
_MAX_ROW_BYTES = 32 * 1024
_MAX_ROW_CELLS = 100
_KEYFRAME_BYTES_EACH = 512


class WorkingEntity:
    def __init__(self, stored: StoredEntity, schema: TypeSchema, cells: CellReader) -> None:
        self.entity_id = stored.entity_id
        self.version = stored.version
        self.survivor_id = stored.survivor_id
        self.until_keyframe = stored.until_keyframe
        self.erased_until_us = stored.erased_until_us
        self.state = stored.state
        self.schema = schema
        # The values claimed since it was last saved, some of which are its winners.
        self.claimed: Values = {}
        self._cells = cells
        self._start_from_row(stored.is_spilled)

    def _start_from_row(self, is_spilled: bool) -> None:
        schema = self.schema
        # What has been fetched of its cells.
        self.loaded_bytes = 0
        self._is_complete = not is_spilled
        self._complete_fields: set[str] = set()
        self._asked_for: set[CellKey] = set()
        self._complete_prefixes: set[CellKey] = set()
        self._stored_cells: dict[CellKey, bytes] = {}
        self._stored_entries: set[Entry] = set()
        if is_spilled:
            # Identifiers span fields, and an entity's first facts give it all of its absences.
            self.load_heads([*schema.identifying_fields, *(() if self.exists else schema.indexed)])
        if self.state.is_live:
            self._stored_entries = self._entries()

    @property
    def exists(self) -> bool:
        return self.state.exists

    @property
    def has_no_fields(self) -> bool:
        """Known only of one that is all at hand, as one without fields stays after a replay."""
        return self._is_complete and not self.state.fields

    def has_member(self, entity_id: str) -> bool:
        return entity_id == self.entity_id or entity_id in self.state.merged_ids

    def unload(self) -> None:
        """Let go of its cells. Its changes must have been written."""
        if self._stored_cells:
            self.state.fields = {}
            self._start_from_row(is_spilled=True)

    def load_heads(self, names: Iterable[str]) -> None:
        if not self._is_complete:
            missing = [name for name in names if self._asks((name, HEAD))]
            self._take(self._cells.heads(missing))
            self._stored_entries |= absences_of(self.state, self.schema, missing)

    def load_for(self, assertions: Iterable[Mapping[str, Assertion]]) -> None:
        """Fetch the cells that these assertions can affect."""
        if self._is_complete:
            return
        wanted = [item for by_field in assertions for item in by_field.items()]
        self.load_heads(name for name, _ in wanted)
        parts: dict[str, list[str]] = {}
        for name, assertion in wanted:
            field = self.state.fields.get(name)
            if field is None or isinstance(field, Register) or name in self._complete_fields:
                continue
            if assertion.whole is not None:
                self._load_parts_from(name, "")
            else:
                needed = with_other_spellings(name, assertion.parts, self.schema)
                parts.setdefault(name, []).extend(p for p in needed if self._asks((name, p)))
        for name, missing in parts.items():
            self._take(self._cells.parts(name, missing))
        for name, assertion in wanted:
            if name in parts and not isinstance(field := self.state.fields[name], Register):
                for prefix in set(
                    prefixes_indexed_alike(name, field, assertion.parts, self.schema)
                ):
                    self._load_parts_from(name, prefix)

    def _load_parts_from(self, name: str, prefix: str) -> None:
        if name in self._complete_fields or (name, prefix) in self._complete_prefixes:
            return
        onward = self._cells.in_order((name, prefix), only_field=name)
        self._take(takewhile(lambda cell: cell[0][1].startswith(prefix), onward))
        self._complete_prefixes.add((name, prefix))
        if not prefix:
            self._complete_fields.add(name)

    def load_everything(self) -> None:
        if not self._is_complete:
            self._take(self._cells.in_order())
            missing = [name for name in self.schema.indexed if self._asks((name, HEAD))]
            self._stored_entries |= absences_of(self.state, self.schema, missing)
            self._is_complete = True

    def _asks(self, key: CellKey) -> bool:
        is_new = key not in self._asked_for
        self._asked_for.add(key)
        return is_new

    def _take(self, cells: Iterable[tuple[CellKey, bytes]]) -> None:
        fetched = replace(self.state, fields={})
        for key, packed in cells:
            if key in self._stored_cells:
                continue
            self._stored_cells[key] = packed
            self.loaded_bytes += decompressed_size(packed)
            cell = unpack_cell(packed)
            add_cell(self.state, key, cell)
            name, part = key
            field = self.state.fields[name]
            if name not in fetched.fields:
                is_register = isinstance(field, Register)
                fetched.fields[name] = field if is_register else replace(field, parts={})
            if part != HEAD:
                add_cell(fetched, key, cell)
        self._stored_entries |= entries_of(fetched, self.schema)

    def keyframe_if_due(self, space: str, changes: RowChanges) -> None:
        """Call when the state is exactly that of `version`."""
        if self.until_keyframe > 0:
            return
        self.load_everything()
        encoded = encode(self.state)
        changes.inserts[tables.keyframes].append(
            (space, self.entity_id, self.version, compress(encoded))
        )
        # A larger state is copied less often, so the cost for each write stays the same.
        self.until_keyframe = max(KEYFRAME_INTERVAL, len(encoded) // _KEYFRAME_BYTES_EACH)

    def save(self, space: str, changes: RowChanges) -> None:
        encoded = self._as_one_row()
        is_spilled = encoded is None
        comparables = {} if is_spilled else comparables_of(self.state, self.claimed)
        self.claimed = {}
        changes.upserts[tables.entities].append(
            (
                space,
                self.entity_id,
                type_of(self.entity_id),
                self.version,
                self.erased_until_us,
                self.until_keyframe,
                status_of(self.state, self.survivor_id).value,
                self.state.conflict_count > 0,
                is_spilled,
                self.survivor_id,
                pack(replace(self.state, fields={})) if encoded is None else compress(encoded),
                comparables_document(comparables),
            )
        )
        if is_spilled or self._stored_cells:
            self._save_cells(space, changes, is_spilled)
        self.save_entries(space, changes)

    def _as_one_row(self) -> bytes | None:
        if not self._is_complete:
            return None
        cell_count = len(self.state.fields)
        for field in self.state.fields.values():
            if not isinstance(field, Register):
                cell_count += len(field.parts)
        if cell_count > _MAX_ROW_CELLS:
            return None
        encoded = encode(self.state)
        return encoded if len(encoded) <= _MAX_ROW_BYTES else None

    def _save_cells(self, space: str, changes: RowChanges, is_spilled: bool) -> None:
        cells = {key: pack(cell) for key, cell in cells_of(self.state)} if is_spilled else {}
        for key in self._stored_cells.keys() - cells.keys():
            changes.deletions[tables.cells].append((space, self.entity_id, *key))
        for (name, part), packed in cells.items():
            field = self.state.fields[name]
            # A claim on the whole of a map hides or shows its keys without changing them.
            may_be_hidden = isinstance(field, MapField) and (
                self._is_complete or name in self._complete_fields
            )
            if may_be_hidden or self._stored_cells.get((name, part)) != packed:
                row = (space, self.entity_id, name, part, packed, cell_comparable(field, part))
                changes.upserts[tables.cells].append(row)
        self._stored_cells = cells

    def _entries(self) -> set[Entry]:
        """Of what is at hand."""
        among = None if self._is_complete else {name for name, _ in self._asked_for}
        return entries_of(self.state, self.schema) | absences_of(self.state, self.schema, among)

    def save_entries(self, space: str, changes: RowChanges) -> None:
        entries = self._entries()
        if entries == self._stored_entries:
            return
        # A part that is not at hand may have given the same entry already.
        additions = changes.inserts if self._is_complete else changes.upserts
        for rows, differing in (
            (changes.deletions, self._stored_entries - entries),
            (additions, entries - self._stored_entries),
        ):
            for index_name, key, *rest in differing:
                rows[tables.index_entries].append((space, index_name, key, self.entity_id, *rest))
        self._stored_entries = entries
