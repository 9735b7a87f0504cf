"""Two triage daemons share the new issues. Whichever takes one asks an expert, who answers.

Start a server with `neotoma-server serve`, then run `python examples/triage.py`.
"""

import asyncio
from uuid import uuid4

from neotoma import TALK_GRANTS, AsyncClient, AsyncLease, Client, Draft, Key, Snapshot, facts, link

RUN = uuid4().hex[:6]  # Names of its own let the example run again on the same server.
DAEMONS = (f"triage-a-{RUN}", f"triage-b-{RUN}")
EXPERT = f"expert-{RUN}"
DAEMON_GRANTS = ("read:issue", "write:issue", "read:lease", "write:lease", "schema:lease")
NEW_ISSUES = [("status", "=", "open"), ("assignee", "=", f"triage-{RUN}")]


async def triage(name: str, key: Key) -> None:
    """If this daemon dies, the other takes over its issue. A real one would give no `count`."""
    async with AsyncClient(key=key) as me:

        async def handle(issue: Snapshot, lease: AsyncLease) -> list[Draft]:
            print(f"{name} took the issue: {issue.fields['title']}")
            asked = await me.send("Seen this before?", to=[EXPERT], about=issue.entity_id)
            async with await me.watch_inbox(start=asked.cursor, timeout=30) as inbox:
                answer = await anext(inbox)
            print(f"{answer.sender} told {name}: {answer.body}")
            return [facts("issue", {"status": "triaged"}, entity_id=issue.entity_id)]

        await me.work("issue", handle, where=NEW_ISSUES, count=1)


async def advise(key: Key) -> None:
    """Answer each daemon's question."""
    async with AsyncClient(key=key) as me, await me.watch_inbox(timeout=30) as inbox:
        for _ in DAEMONS:
            question = await anext(inbox)
            print(f"{question.sender} asked {EXPERT}: {question.body}")
            await me.send("Yes. Renew the certificate.", reply_to=question.message_id)


def hire(owner: Client, name: str, *grants: str) -> Key:
    key = Key.generate()
    owner.register_key(name, key.public_key, allow=[*TALK_GRANTS, *grants])
    return key


async def main() -> None:
    with Client() as owner:
        daemons = {name: hire(owner, name, *DAEMON_GRANTS) for name in DAEMONS}
        expert = hire(owner, EXPERT)

        site = facts("project", {"name": "Website"}, key="website")
        for title in ("The site is down", "Nobody can sign in"):
            fields = {"title": title, "status": "open", "assignee": f"triage-{RUN}"}
            issue = facts("issue", fields, new=True)
            owner.write([site, issue, link(issue, "part_of", site)])
        await asyncio.gather(advise(expert), *(triage(*daemon) for daemon in daemons.items()))


if __name__ == "__main__":
    asyncio.run(main())
