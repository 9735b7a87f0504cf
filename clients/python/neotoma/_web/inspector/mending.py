"""Retracting, deleting and merging, their opposites, and undoing any of them.

Each is a `Plan`. Its page tries the plan out and shows what would change. Confirming tries it out
again, and goes ahead only if the same would change: that is its guard, which other writes pass.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from starlette.responses import Response

from neotoma import Draft, LogEntry, Snapshot
from neotoma._client import drafts, graph, queries
from neotoma._client import history as log
from neotoma._client.entities import get, get_many
from neotoma._client.revisions import decide
from neotoma._client.writes import write
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma._web.inspector.acts import Done, Form, Undo, digest, outdated, persevering, taken_back
from neotoma._web.inspector.editors import is_same
from neotoma._web.inspector.visit import Visit

_GROUPS = 20
_SHOWN_OF_A_GROUP = 6
# How far one page of duplicates looks, however large the store.
_SCANNED_IDENTIFIERS = 10_000
_CANDIDATES = 10
_REFERRERS = 10

_GRANTS_BY_KIND = {
    **dict.fromkeys(("facts", "correction", "retract", "reinstate"), "correct"),
    **dict.fromkeys(("merge", "unmerge"), "merge"),
    **dict.fromkeys(("delete", "restore"), "delete"),
}
_REPORTS = {
    "retract": "Retracted a claim on {}.",
    "reinstate": "Reinstated a claim on {}.",
    "delete": "Deleted {}.",
    "restore": "Restored {}.",
    "merge": "Merged {1} into {0}.",
    "unmerge": "Took {1} out of {0}.",
}


@dataclass(frozen=True, slots=True)
class Plan:
    draft: Draft
    # The entity on whose page it will show.
    entity: Snapshot
    # What is retracted or reinstated.
    claim: LogEntry | None = None
    # What is merged into the entity.
    joining: Snapshot | None = None

    @property
    def kind(self) -> str:
        return str(self.draft.observation.WhichOneof("statement"))


@dataclass(frozen=True, slots=True)
class Trial:
    # None if it is too large for the server to show.
    after: Snapshot | None
    # What is merged, as it is now; or what is unmerged, as it will be.
    other: Snapshot | None
    changed: list[str]
    fingerprint: str


Planner = Callable[..., Awaitable[Plan]]


async def review(planner: Planner, visit: Visit, **subject: str) -> Response:
    plan = await planner(visit, **subject)
    visit.require(_GRANTS_BY_KIND[plan.kind], plan.entity.type)
    trial, referrers = await _tried(visit, plan), None
    if plan.kind == "delete":
        referrers = await visit.ask(
            graph.links, plan.entity.entity_id, direction="incoming", page_size=_REFERRERS
        )
    return await visit.page("mend", entity=plan.entity, plan=plan, trial=trial, referrers=referrers)


async def confirm(planner: Planner, visit: Visit, form: Form, **subject: str) -> Done:
    async def attempt(expects_version: bool) -> Done:
        plan = await planner(visit, **subject)
        trial = await _tried(visit, plan)
        if trial.fingerprint != form["seen"]:
            raise outdated("What this would do")
        if expects_version:
            plan.draft.observation.expected_version = (plan.joining or plan.entity).version
        # Merged entities are named while they are apart.
        names = await _names(visit, plan) if plan.kind != "unmerge" else []
        draft = replace(plan.draft, cited_reason=form["reason"].strip())
        result = await visit.ask(write, [draft], idempotency_key=form.key)
        # A version guards one entity, and a merge has two.
        if trial.after and (plan.joining or not expects_version):
            await _take_back_unless_as_tried(visit, plan, trial, result.position)
        report = _REPORTS[plan.kind].format(*names or await _names(visit, plan))
        return Done(report, Undo.of(result.observation_id), f"/entities/{plan.entity.entity_id}")

    return await persevering(attempt)


async def undo(visit: Visit, form: Form) -> Done:
    """At once, from the message of the act itself."""
    plan = await undoing(visit, form["observation"])
    await _tried(visit, plan)
    await visit.ask(write, [plan.draft], idempotency_key=form.key)
    return Done("Undone.")


async def retraction(visit: Visit, observation_id: str) -> Plan:
    claim = await _claim(visit, observation_id)
    if claim.retracted:
        raise _nothing_to_do("That claim is retracted already.")
    draft = drafts.retraction(claim.entity_id, claim.observation_id)
    return Plan(draft, await visit.ask(get, claim.entity_id), claim)


async def reinstatement(visit: Visit, observation_id: str) -> Plan:
    claim = await _claim(visit, observation_id)
    if not claim.retracted:
        raise _nothing_to_do("That claim is not retracted.")
    draft = drafts.reinstatement(claim.entity_id, claim.observation_id)
    return Plan(draft, await visit.ask(get, claim.entity_id), claim)


async def deletion(visit: Visit, entity_id: str) -> Plan:
    entity = await _unmerged(visit, entity_id)
    if entity.deleted:
        raise _nothing_to_do("It is deleted already.")
    return Plan(drafts.deletion(entity_id), entity)


async def restoration(visit: Visit, entity_id: str) -> Plan:
    entity = await _unmerged(visit, entity_id)
    if not entity.deleted:
        raise _nothing_to_do("It is not deleted.")
    return Plan(drafts.restoration(entity_id), entity)


async def merger(visit: Visit, entity_id: str, into_id: str) -> Plan:
    joining, entity = await asyncio.gather(_unmerged(visit, entity_id), visit.ask(get, into_id))
    if entity.entity_id == entity_id:
        raise _nothing_to_do("They are one entity already.")
    return Plan(drafts.merge(entity_id, entity.entity_id), entity, joining=joining)


async def separation(visit: Visit, entity_id: str) -> Plan:
    entity = await visit.ask(get, entity_id)
    if entity.entity_id == entity_id:
        raise _nothing_to_do("It is not merged into anything.")
    return Plan(drafts.unmerge(entity_id), entity)


async def undoing(visit: Visit, observation_id: str) -> Plan:
    entry = await visit.ask(log.observation, observation_id)
    match entry.kind:
        case "facts" | "correction":
            return await retraction(visit, observation_id)
        case "retract":
            return await reinstatement(visit, entry.target_observation_id or "")
        case "reinstate":
            return await retraction(visit, entry.target_observation_id or "")
        case "delete":
            return await restoration(visit, entry.entity_id)
        case "restore":
            return await deletion(visit, entry.entity_id)
        case "merge" | "unmerge":
            page = await visit.ask(log.history, entry.entity_id, kinds=["merge"], newest_first=True)
            own = (
                it for it in page.items if it.entity_id == entry.entity_id and not it.reverted_by
            )
            if any(merge.position > entry.position for merge in own):
                raise _nothing_to_do("It has been merged again since.")
            if entry.kind == "merge":
                return await separation(visit, entry.entity_id)
            survivor = await visit.ask(get, entry.entity_id, known_at=entry.position - 1)
            return await merger(visit, entry.entity_id, survivor.entity_id)
    raise invalid("", "That kind of change cannot be undone here.")


def undoable(visit: Visit, entity: Snapshot, newest_first: list[LogEntry]) -> set[str]:
    """The IDs of those entries of an entity's history that are in force, and that the key may undo.

    Of the statements that the latest one decides, such as a delete, that is only the latest.
    """
    may, decided, found = visit.may_on(entity), set(), set()
    for entry in newest_first:
        grant = _GRANTS_BY_KIND.get(entry.kind)
        if not grant or not may(grant) or entry.reverted_by or entry.retracted:
            continue
        is_own = entry.entity_id == entity.entity_id
        holds = {
            "delete": is_own and entity.deleted,
            "restore": is_own and not entity.deleted,
            "merge": not is_own,
            "unmerge": is_own,
        }
        matter = (grant, entry.entity_id, entry.target_observation_id)
        if entry.kind in ("facts", "correction"):
            found.add(entry.observation_id)
        elif matter not in decided:
            decided.add(matter)
            if holds.get(entry.kind, True):
                found.add(entry.observation_id)
    return found


async def duplicates(visit: Visit) -> Response:
    page = await visit.ask(
        queries.duplicates_within, _SCANNED_IDENTIFIERS, _GROUPS, visit.page_token
    )
    shown = [each for group in page.items for each in group.entity_ids[:_SHOWN_OF_A_GROUP]]
    found = await visit.ask(get_many, shown)
    scanned = _SCANNED_IDENTIFIERS if page.next_page_token and len(page.items) < _GROUPS else 0
    return await visit.page(
        "duplicates", page=page, found=found, most=_SHOWN_OF_A_GROUP, scanned=scanned
    )


async def merges(visit: Visit, entity_id: str) -> Response:
    """What has been merged into an entity, and what could be."""
    entity, text = await visit.ask(get, entity_id), visit.text("find").strip()
    if text:
        named, hits = await asyncio.gather(
            visit.ask(queries.lookup, text, entity.type),
            visit.ask(queries.search, text, types=[entity.type], limit=_CANDIDATES),
        )
        ids = [*(each.entity_id for each in named), *(hit.entity_id for hit in hits)]
    else:
        ids = await likely_duplicates(visit, entity)
    others = [each for each in dict.fromkeys(ids) if each != entity.entity_id][:_CANDIDATES]
    candidates = await visit.ask(get_many, others)
    return await visit.page("merges", entity=entity, text=text, candidates=candidates.values())


async def likely_duplicates(visit: Visit, entity: Snapshot) -> list[str]:
    groups = (await visit.ask(queries.duplicates, entity_id=entity.entity_id)).items
    ids = dict.fromkeys(each for group in groups for each in group.entity_ids)
    return [each for each in ids if each != entity.entity_id]


async def _tried(visit: Visit, plan: Plan) -> Trial:
    """This also moves the draft after any statement from a clock that is ahead."""
    result = await visit.ask(decide, plan.draft, dry_run=True)
    snapshots = {each.entity_id: each for each in result.snapshots}
    before, after, other = plan.entity, snapshots.get(plan.entity.entity_id), plan.joining
    if plan.kind == "unmerge":
        other = snapshots.get(plan.draft.observation.entity_id)
    return _compared(plan, before, after, other)


async def _take_back_unless_as_tried(visit: Visit, plan: Plan, trial: Trial, position: int) -> None:
    """For a write that was stored at this position, and that no version guarded."""
    own_id, subject_id = plan.entity.entity_id, plan.draft.observation.entity_id
    before, after = await asyncio.gather(
        *(visit.ask(get_many, [own_id, subject_id], known_at=at) for at in (position - 1, position))
    )
    other = {"merge": before, "unmerge": after}.get(plan.kind, {}).get(subject_id)
    if _compared(plan, before[own_id], after.get(own_id), other).fingerprint == trial.fingerprint:
        return
    if plan.claim and await _was_so_already(visit, plan, position):
        return
    await visit.ask(decide, _opposite(plan, before[subject_id].entity_id))
    raise taken_back("What this would do")


async def _was_so_already(visit: Visit, plan: Plan, position: int) -> bool:
    """Somebody else's retraction or reinstatement of the same claim must not be taken back."""
    kinds = ["retract", "reinstate"]
    page = await visit.ask(log.history, plan.entity.entity_id, kinds=kinds, newest_first=True)
    earlier = (
        entry.kind
        for entry in page.items
        if entry.position < position and not entry.reverted_by
        if plan.claim and entry.target_observation_id == plan.claim.observation_id
    )
    return next(earlier, "") == plan.kind


def _opposite(plan: Plan, former_survivor_id: str) -> Draft:
    entity_id = plan.draft.observation.entity_id
    if plan.claim:
        undo = drafts.reinstatement if plan.kind == "retract" else drafts.retraction
        return undo(entity_id, plan.claim.observation_id)
    if plan.kind in ("delete", "restore"):
        return (drafts.restoration if plan.kind == "delete" else drafts.deletion)(entity_id)
    if former_survivor_id == entity_id:
        return drafts.unmerge(entity_id)
    return drafts.merge(entity_id, former_survivor_id)


def _compared(
    plan: Plan, before: Snapshot, after: Snapshot | None, other: Snapshot | None
) -> Trial:
    # Any other field that differs was written between the reading and the trial.
    touched = {*plan.claim.fields, *plan.claim.removals} if plan.claim else set()
    touched.update(other.fields if other else ())
    states = {name: (_state(before, name), _state(after or before, name)) for name in touched}
    changes = {name: pair for name, pair in sorted(states.items()) if not is_same(*pair)}
    return Trial(after, other, list(changes), digest([plan.kind, before.entity_id, changes]))


def _state(snapshot: Snapshot, field: str) -> list[Any]:
    return [field in snapshot.fields, snapshot.fields.get(field), field in snapshot.conflicts]


async def _names(visit: Visit, plan: Plan) -> list[str]:
    ids = (plan.entity.entity_id, plan.draft.observation.entity_id)
    return await asyncio.gather(*map(visit.label, ids))


async def _claim(visit: Visit, observation_id: str) -> LogEntry:
    entry = await visit.ask(log.observation, observation_id)
    if entry.kind not in ("facts", "correction"):
        raise invalid("", "Only claims on fields can be retracted and reinstated.")
    return entry


async def _unmerged(visit: Visit, entity_id: str) -> Snapshot:
    """What was meant for one entity must not fall on another that it has joined since."""
    entity = await visit.ask(get, entity_id)
    if entity.entity_id != entity_id:
        raise _nothing_to_do("It has been merged into another entity.")
    return entity


def _nothing_to_do(message: str) -> NeotomaError:
    return NeotomaError("ABORTED", "NOTHING_TO_DO", message)
