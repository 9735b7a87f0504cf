"""Drafts of the statements that their latest observation decides: links, merges and the like.

These hold no free text, so `write` stores a `reason` as a source, which the observation cites.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from neotoma.drafts import Draft, about, set_fields
from neotoma.values import checked_entity_id, checked_text


def link(
    from_id: str | Draft,
    kind: str,
    to_id: str | Draft,
    properties: Mapping[str, Any] | None = None,
    *,
    observed_at: datetime | None = None,
    reason: str | None = None,
) -> Draft:
    """A link. Each end is an entity's ID, or an earlier draft of the same write."""
    draft = _between("link", from_id, kind, to_id, observed_at, reason)
    if properties is not None:
        set_fields(draft.observation.link.properties, properties, "properties")
    return draft


def unlink(
    from_id: str | Draft,
    kind: str,
    to_id: str | Draft,
    *,
    observed_at: datetime | None = None,
    reason: str | None = None,
) -> Draft:
    """The end of a link."""
    return _between("unlink", from_id, kind, to_id, observed_at, reason)


def retraction(
    entity_id: str,
    observation_id: str,
    *,
    observed_at: datetime | None = None,
    reason: str | None = None,
) -> Draft:
    """Withdraws facts or a correction. The entity is the one that the log records for them."""
    draft = _statement("retract", entity_id, observed_at, reason)
    draft.observation.retract.observation_id = checked_text(observation_id, "observation_id")
    return draft


def reinstatement(
    entity_id: str,
    observation_id: str,
    *,
    observed_at: datetime | None = None,
    reason: str | None = None,
) -> Draft:
    """Undoes a retraction. It names the retracted observation."""
    draft = _statement("reinstate", entity_id, observed_at, reason)
    draft.observation.reinstate.observation_id = checked_text(observation_id, "observation_id")
    return draft


def merge(
    from_id: str | Draft,
    into_id: str,
    *,
    observed_at: datetime | None = None,
    reason: str | None = None,
) -> Draft:
    """Makes one entity a member of another."""
    draft = _statement("merge", from_id, observed_at, reason)
    draft.observation.merge.into_entity_id = checked_entity_id(into_id, "into_id")
    return draft


def unmerge(
    entity_id: str, *, observed_at: datetime | None = None, reason: str | None = None
) -> Draft:
    """Takes an entity out of the one that it was merged into."""
    return _statement("unmerge", entity_id, observed_at, reason)


def deletion(
    entity_id: str | Draft, *, observed_at: datetime | None = None, reason: str | None = None
) -> Draft:
    """Hides an entity from lists, links and lookups."""
    return _statement("delete", entity_id, observed_at, reason)


def restoration(
    entity_id: str | Draft, *, observed_at: datetime | None = None, reason: str | None = None
) -> Draft:
    """Undoes a deletion."""
    return _statement("restore", entity_id, observed_at, reason)


def _statement(
    statement: str, entity: str | Draft, observed_at: datetime | None, reason: str | None
) -> Draft:
    draft = about(entity, observed_at)
    getattr(draft.observation, statement).SetInParent()
    return replace(draft, cited_reason=checked_text(reason or "", "reason"))


def _between(
    statement: str,
    from_id: str | Draft,
    kind: str,
    to_id: str | Draft,
    observed_at: datetime | None,
    reason: str | None,
) -> Draft:
    draft = _statement(statement, from_id, observed_at, reason)
    message = getattr(draft.observation, statement)
    message.kind = checked_text(kind, "kind")
    if isinstance(to_id, Draft):
        return replace(draft, to_entity_of=to_id)
    message.to_entity_id = checked_entity_id(to_id, "to_id")
    return draft
