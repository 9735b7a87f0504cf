"""A revert's plan, confirming it, and undoing it.

The form holds the question and a fingerprint of the answer that the page showed. Confirming plans
again, and goes ahead only if the answer is the same. So a write that changes nothing on the page
does not get in the way, and one that does is never reverted unseen.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from neotoma import Revert, RevertedEntity, RevertPlan, Snapshot
from neotoma._client import reverts
from neotoma._documents.results import counted, to_json
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma._web.inspector.acts import Done, Form, Undo, digest, outdated, persevering, too_busy
from neotoma._web.inspector.stretches import Stretch
from neotoma._web.inspector.visit import Visit, url

_ROWS = 20
_PLAN_ROWS, _MOST_PLAN_ROWS = 10, 200
_QUESTION = ("writer", "source", "observation", "since", "until", "cascade")


@dataclass(frozen=True, slots=True)
class Effect:
    """What a revert would do to one entity."""

    entity_id: str
    # "vanishes", "returns", "parts", "joins", "restored" or "deleted". Empty if it only changes.
    fate: str
    # The other entity, if it parts or joins.
    other_id: str
    # By field: the values before and after, each in a list that is empty if there is none.
    values: dict[str, tuple[list[Any], list[Any]]]
    settled: list[str]
    disputed: list[str]
    is_cut: bool


def revertible_types(visit: Visit) -> list[str] | None:
    """Those to which this key's reverts are confined, if they are. None if it may make none."""
    named = {grant.partition(":")[2] for grant in visit.grants}
    types = sorted(name for name in named if visit.may("revert", name) and visit.may("read", name))
    return [] if "*" in types else types or None


async def listed(visit: Visit) -> Response:
    page = await visit.ask(reverts.list_reverts, page_size=_ROWS, page_token=visit.page_token)
    rows = [
        (
            each,
            Stretch(each.covers.since, each.covers.until),
            _address_of_plan(each),
            all(visit.may("revert", name) for name in each.covers.types or ["*"]),
        )
        for each in page.items
    ]
    may_revert = revertible_types(visit) is not None
    return await visit.page("reverts", page=page, rows=rows, may_revert=may_revert)


async def plan(visit: Visit) -> Response:
    question = {name: visit.text(name) for name in _QUESTION}
    if (found := await _plan(visit, question)) is None:
        return await visit.page("plan", plan=None, question=question)
    stretch = Stretch(found.covers.since, found.covers.until)
    effects = list(_effects(found))
    return await visit.page(
        "plan",
        plan=found,
        question=question | stretch.parameters(),
        stretch=stretch,
        effects=effects,
        unseen_count=sum(each.detail == "none" for each in found.entities),
        seen=_fingerprint(found, effects),
        rows=_MOST_PLAN_ROWS if visit.text("more") else _PLAN_ROWS,
    )


async def confirm(visit: Visit, form: Form) -> Done:
    """It needs no idempotency key: a second attempt finds nothing left to revert."""

    async def attempt(expects_version: bool) -> Done:
        if not expects_version:  # Too much may have changed to check it all afterwards.
            raise too_busy("these entities", "Try again, or suspend those agents first.")
        found = await _plan(visit, form)
        if found is None or _fingerprint(found, list(_effects(found))) != form["seen"]:
            raise outdated("Nothing was reverted. The plan")
        result = await visit.ask(reverts.revert, found, reason=form["reason"].strip())
        undo = Undo("/reverts/undo", {"revert": result.observation_id})
        return Done(f"Reverted {counted(found.observation_count, 'change')}.", undo, "/reverts")

    return await persevering(attempt)


async def undo(visit: Visit, form: Form) -> Done:
    await visit.ask(reverts.unrevert, form["revert"])
    return Done("Undid the revert. What it took out counts again.")


async def _plan(visit: Visit, question: Mapping[str, str]) -> RevertPlan | None:
    """None if there is nothing to revert."""
    writer, source, observation = (question[name] or None for name in _QUESTION[:3])
    if not (writer or source or observation):
        raise invalid("", "Choose an agent, a source or a change to revert.")
    stretch = Stretch.of(question["since"], question["until"])
    planning = reverts.plan_revert(
        visit.caller.session,
        writer=writer,
        source=source,
        observation_ids=[observation] if observation else [],
        types=(revertible_types(visit) or []) if writer or source else [],
        since=stretch.since,
        until=stretch.until,
        cascade=bool(question["cascade"]),
    )
    try:
        found = await visit.caller.drain(planning)
    except NeotomaError as error:
        if error.reason != "NOTHING_TO_REVERT":
            raise
        return None
    return found if found.observation_count else None


def _effects(found: RevertPlan) -> Iterator[Effect]:
    """Those that show. A link, or a claim that lost without a conflict, leaves nothing to tell."""
    for each in found.entities:
        fate, other_id = _fate(each)
        before, after, is_cut = each.before, each.after, each.detail == "cut"
        if before and after and fate not in ("parts", "joins"):
            remaining = after.fields.keys() - after.conflicts.keys()
            settled = sorted(before.conflicts.keys() & remaining)
            disputed = sorted(after.conflicts.keys() - before.conflicts.keys())
            values = dict(_changed_values(before, after, is_cut))
        else:
            settled, disputed, values = [], [], {}
        if fate or values or settled or disputed or is_cut:
            yield Effect(each.entity_id, fate, other_id, values, settled, disputed, is_cut)


def _fate(entity: RevertedEntity) -> tuple[str, str]:
    before, after = entity.before, entity.after
    if before is None or after is None:
        return "vanishes" if before else "returns" if after else "", ""
    if before.entity_id != after.entity_id:
        is_apart = after.entity_id == entity.entity_id
        return ("parts", before.entity_id) if is_apart else ("joins", after.entity_id)
    return "" if before.deleted == after.deleted else "deleted" if after.deleted else "restored", ""


def _changed_values(
    before: Snapshot, after: Snapshot, is_cut: bool
) -> Iterator[tuple[str, tuple[list[Any], list[Any]]]]:
    """A field that a cut snapshot lacks may only have been left out."""
    for name in sorted(before.fields.keys() | after.fields.keys()):
        old, new = ([each.fields[name]] if name in each.fields else [] for each in (before, after))
        if (old != new or to_json(old) != to_json(new)) and not (is_cut and not (old and new)):
            yield name, (old, new)


def _fingerprint(found: RevertPlan, effects: list[Effect]) -> str:
    resting = [each.provenance.observation_id for each in found.dependents]
    entity_ids = [each.entity_id for each in found.entities]
    counts = [found.kind_counts, found.writer_counts, found.dependent_count, found.erasure_count]
    return digest([counts, entity_ids, effects, resting, found.schema_types])


def _address_of_plan(revert: Revert) -> str:
    """Empty unless a plan here can make the same revert again."""
    covers = revert.covers
    writer = covers.writer_key.hex() or (
        covers.writer_name and f"{covers.writer_name}@{covers.origin}"
    )
    source = covers.source_id or revert.covered_source
    if covers.write_ids or covers.ongoing or (covers.source_hash and not source):
        return ""
    if not (writer or source):
        is_one = len(covers.observation_ids) == 1 and not covers.until
        return url("/reverts/plan", observation=covers.observation_ids[0]) if is_one else ""
    if covers.types or (covers.origin and not covers.writer_name):
        return ""
    stretch = Stretch(covers.since, covers.until).parameters()
    return url("/reverts/plan", writer=writer, source=source, **stretch)
