"""Who writes, and from which sources: how much, when, and how often it had to be put right."""

import asyncio
from datetime import timedelta

from starlette.responses import Response

from neotoma import Agent
from neotoma._client import access
from neotoma._client.activity import Activity, activity
from neotoma._client.own_types import every
from neotoma._web.inspector.acts import Done, Form, Undo
from neotoma._web.inspector.reverts import revertible_types
from neotoma._web.inspector.stretches import Chart, Stretch
from neotoma._web.inspector.visit import Visit


async def agents(visit: Visit) -> Response:
    """Of one writer, one source, or all. The chart is of `view`, the rest of `chosen`."""
    subject = {name: visit.text(name) for name in ("writer", "source") if visit.text(name)}
    subject = dict(list(subject.items())[:1])
    view = Stretch.of(visit.text("from"), visit.text("to"))
    chosen = Stretch.of(visit.text("since"), visit.text("until"))

    async def during(stretch: Stretch) -> Activity:
        return await visit.ask(activity, since=stretch.since, until=stretch.until, **subject)

    in_view, keys = await asyncio.gather(during(view), _keys(visit))
    found = await during(chosen) if chosen else in_view
    writers = [*in_view.writers, *found.writers]
    # The write at the edge may have been counted only in part.
    earlier = Stretch(None, in_view.total.first_accepted_at + timedelta.resolution)
    names = {subject.get("writer"), *(each.writer_key.hex() for each in writers)}
    known = [key for key in keys if not names.isdisjoint(_names_of(key))]
    return await visit.page(
        "agent" if subject else "agents",
        subject=subject,
        who=writers[0] if "writer" in subject and writers else None,
        key=known[0] if "writer" in subject and known else None,
        quiet_keys=[key for key in keys if key not in known],
        view=view,
        chosen=chosen,
        earlier=earlier if in_view.is_partial and in_view.periods else None,
        chart=Chart.of(visit, in_view.periods, chosen) if in_view.periods else None,
        in_view=in_view,
        found=found,
        may_revert=revertible_types(visit) is not None,
    )


async def suspend(visit: Visit, form: Form) -> Done:
    agent = await visit.ask(access.suspend_key, form["name"])
    message = f"Suspended {agent.name}. It can neither read nor write until you resume it."
    return Done(message, Undo("/agents/resume", {"name": agent.name}))


async def resume(visit: Visit, form: Form) -> Done:
    agent = await visit.ask(access.resume_key, form["name"])
    return Done(f"Resumed {agent.name}.", Undo("/agents/suspend", {"name": agent.name}))


async def _keys(visit: Visit) -> list[Agent]:
    if not visit.may("admin"):
        return []
    return await visit.ask(lambda session: every(access.list_keys(session)))


def _names_of(agent: Agent) -> list[str]:
    return [agent.name, *(key.hex() for key in (agent.public_key, *agent.former_keys))]
