"""Putting an entity right, and taking that back."""

from neotoma._client import drafts
from neotoma._client import history as log
from neotoma._client.writes import write
from neotoma._protocol.errors import invalid
from neotoma._web.inspector.acts import Done, Form
from neotoma._web.inspector.visit import Visit


async def undo(visit: Visit, form: Form) -> Done:
    entry = await visit.ask(log.observation, form["observation"])
    if entry.kind not in ("facts", "correction"):
        raise invalid("", "That kind of change cannot be undone here.")
    draft = drafts.retraction(entry.entity_id, entry.observation_id)
    await visit.ask(write, [draft], idempotency_key=form.key)
    return Done("Undone.")
