"""Giving a field a value: a new one, an earlier one, or its own for good.

An edit is ordinary facts that take the place of the claims that stand. A pinned one is a
correction, which agents' later facts do not outrank.
"""

import asyncio
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from neotoma import Draft, Reference, Snapshot, WriteResult
from neotoma._client import drafts
from neotoma._client import history as log
from neotoma._client.entities import get
from neotoma._client.field_settings import Settings
from neotoma._client.queries import lookup
from neotoma._client.revisions import read_fields, replaced_by
from neotoma._client.schemas import field_settings
from neotoma._client.writes import supersede, write
from neotoma._documents.results import clipped, to_json
from neotoma._documents.values import type_of
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._web.inspector.acts import Done, Form, Undo, guarded
from neotoma._web.inspector.editors import Editor, is_same
from neotoma._web.inspector.visit import Visit

# On these, a correction does not outlast later facts.
UNPINNABLE = ("evolving", "union")
# On offer where neither the schema nor a value says what a field holds.
KINDS = {
    "text": "Text",
    "number": "Number",
    "date": "Date",
    "boolean": "True or false",
    "list": "List",
    "reference": "Another entity",
}


@dataclass(frozen=True, slots=True)
class Edit:
    entity: Snapshot
    field: str
    # It starts from the field's value, or from an earlier one.
    editor: Editor
    # The person chooses its kind.
    is_untyped: bool
    may_write: bool
    may_correct: bool

    @property
    def strategy(self) -> str:
        return str(self.editor.settings.get("strategy", ""))

    @property
    def is_new(self) -> bool:
        return self.field not in self.entity.fields

    @property
    def can_pin(self) -> bool:
        return self.may_correct and self.strategy not in UNPINNABLE

    @property
    def is_pinned(self) -> bool:
        winner = self.entity.provenance.get(self.field)
        return bool(winner and winner.kind == "correction" and self.strategy not in UNPINNABLE)

    @property
    def must_correct(self) -> bool:
        return self.is_pinned or not self.may_write


async def page(visit: Visit, entity_id: str) -> Response:
    edit = await _edit_of(visit, await visit.ask(get, entity_id))
    visit.require("correct" if edit.must_correct else "write", edit.entity.type)
    outlook = await _outlook(visit, edit, edit.editor.text, bool(visit.text("pin")))
    return await visit.page("edit", entity=edit.entity, edit=edit, kinds=KINDS, **outlook)


async def preview(visit: Visit, entity_id: str) -> Response:
    form, entity, _ = await asyncio.gather(
        Form.read(visit.request), visit.ask(get, entity_id), visit.begin()
    )
    edit = await _edit_of(visit, entity)
    outlook = await _outlook(visit, edit, form["value"], bool(form["pin"]))
    return await visit.page("edit_preview", edit=edit, **outlook)


async def save(visit: Visit, form: Form, entity_id: str) -> Done:
    field, pin = visit.text("field"), bool(form["pin"])

    async def attempt(entity: Snapshot, version: int | None) -> WriteResult:
        edit = await _edit_of(visit, entity)
        draft = await _draft(visit, edit, form["value"], pin, form["reason"].strip(), version)
        return await _written(visit, draft, idempotency_key=form.key)

    may_undo = visit.may("correct", entity_id.rpartition("_")[0])
    entity, result = await guarded(
        visit.caller, entity_id, field, form["seen"], attempt, may_retract=may_undo
    )
    edit = await _edit_of(visit, entity)
    verb = "Added" if edit.is_new else "Changed"
    if edit.can_pin and (pin or edit.must_correct):
        verb = "Pinned"
    subject = f"{'to' if verb == 'Added' else 'of'} {await visit.label(entity_id)}"
    return Done(
        f"{verb} {clipped(field, 40)} {subject}.",
        Undo.of(result.observation_id) if may_undo else None,
        f"/entities/{entity.entity_id}",
    )


async def _edit_of(visit: Visit, entity: Snapshot) -> Edit:
    """A field that the entity lacks starts empty."""
    field, start = visit.text("field"), entity.fields
    if claim := visit.text("claim"):
        start = (await visit.ask(log.observation, claim)).fields
    elif (version := visit.number("version")) is not None:
        start = (await visit.ask(get, entity.entity_id, known_at=version)).fields
    elif field not in start:
        field = field.strip()  # It was typed.
        start = {field: start.get(field)} if field else {}
    if field not in start:
        raise NeotomaError("NOT_FOUND", "FIELD_NOT_FOUND", f"There is no field {excerpt(field)}.")
    settings = (await visit.ask(field_settings, entity.type)).get(field, {})
    is_untyped = start[field] is None and not type_of(settings) and not settings.get("allowed")
    if is_untyped:
        kind = visit.text("kind")
        settings = {**settings, "type": kind if kind in KINDS else "text"}
    grants = (visit.may(action, entity.type) for action in ("write", "correct"))
    return Edit(entity, field, Editor(start[field], settings), is_untyped, *grants)


async def _outlook(visit: Visit, edit: Edit, text: str, pin: bool) -> dict[str, Any]:
    """What saving would do, or why it would be refused."""
    try:
        trial = await _written(visit, await _draft(visit, edit, text, pin), dry_run=True)
    except NeotomaError as error:
        if not error.faults:
            raise
        return {"trial": None, "obstacle": error.faults[0], "pins": False}
    return {"trial": trial, "obstacle": None, "pins": edit.can_pin and (pin or edit.must_correct)}


async def _draft(
    visit: Visit, edit: Edit, text: str, pin: bool, reason: str = "", version: int | None = None
) -> Draft:
    entity, field = edit.entity, edit.field
    value, old = await _typed_value(visit, edit.editor, text), entity.fields.get(field)
    is_settled = field in entity.fields and field not in entity.conflicts
    if is_settled and is_same(value, old) and (edit.is_pinned or not pin):
        raise _unchanged()
    if edit.is_new and not text.strip():
        raise invalid("value", "Give it a value.", "NOTHING_TO_DO")
    is_correction, removed = pin or edit.must_correct, []
    # Only what differs is claimed, so that the rest stays credited to those who wrote it.
    if edit.strategy == "map" and isinstance(value, dict) and isinstance(old, dict):
        entries = dict.fromkeys(old) | value
        value = {k: it for k, it in entries.items() if not is_same(it, old.get(k))} or value
    elif edit.strategy == "union" and isinstance(value, list) and not is_correction:
        had, has = ({to_json(it): it for it in each or []} for each in (old, value))
        value = [it for spelled, it in has.items() if spelled not in had]
        removed = [it for spelled, it in had.items() if spelled not in has]
        if old is not None and not (value or removed):
            raise _unchanged()
    winner = entity.provenance.get(field)
    options: dict[str, Any] = {
        "priority": winner.priority if winner and edit.strategy == "highest_priority" else 0,
        "reason": reason or None,
        "expected_version": version,
    }
    try:
        if is_correction:
            draft = drafts.correction(entity.entity_id, {field: value}, **options)
        else:
            options |= {
                "entity_id": entity.entity_id,
                "remove": {field: removed} if removed else {},
            }
            draft = drafts.facts(entity.type, {field: value}, **options)
    except NeotomaError as error:
        raise _beside_its_control(error) from None
    standing = await visit.ask(read_fields, entity.entity_id, [field])
    supersede(draft.observation, replaced_by({field: value}, standing, is_correction))
    return draft


async def _typed_value(visit: Visit, editor: Editor, text: str) -> Any:
    try:
        value = editor.read(text)
    except ValueError as error:
        raise invalid("value", str(error), "INVALID_VALUE") from None
    if editor.type == "reference" and isinstance(value, str) and text != editor.text:
        return await _referred(visit, value, editor.settings)
    return value


async def _referred(visit: Visit, text: str, settings: Settings) -> Reference:
    found = await visit.ask(lookup, text, settings.get("reference_type"))
    if len(found) != 1:
        count = "Several entities go" if found else "Nothing goes"
        message = f"{count} by {excerpt(text)}. Search for the one you mean, and copy its ID."
        raise invalid("value", message, "INVALID_VALUE")
    return Reference(found[0].entity_id)


async def _written(visit: Visit, draft: Draft, **options: Any) -> WriteResult:
    try:
        return await visit.ask(write, [draft], **options)
    except NeotomaError as error:
        raise _beside_its_control(error) from None


def _beside_its_control(error: NeotomaError) -> NeotomaError:
    if not error.faults or error.reason == "VERSION_MISMATCH":
        return error
    fault = error.faults[0]
    is_of_reason = fault.field.endswith("reason") and "fields." not in fault.field
    return invalid("reason" if is_of_reason else "value", fault.description, fault.reason)


def _unchanged() -> NeotomaError:
    return invalid("value", "That is its value already.", "NOTHING_TO_DO")
