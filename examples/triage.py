"""Two triage daemons race to claim a new issue. The winner asks an expert, who answers.

Start a server with `neotoma-server serve`, then run `python examples/triage.py`.
"""

import asyncio
from uuid import uuid4

from neotoma import TALK_GRANTS, AsyncClient, Client, Key, NeotomaError

RUN = uuid4().hex[:6]  # Names of its own let the example run again on the same server.
DAEMONS = (f"triage-a-{RUN}", f"triage-b-{RUN}")
EXPERT = f"expert-{RUN}"
SUBSCRIPTION = f"issues-{RUN}"


async def triage(name: str, key: Key) -> None:
    """Try to claim the next new issue. A real daemon would loop for ever."""
    async with AsyncClient(key=key) as me, await me.watch(subscription=SUBSCRIPTION) as events:
        issue = await anext(event async for event in events if event.created)
        try:
            # An event's position is its entity's version, so only the first claim can succeed.
            claim = {"status": "claimed"}
            await me.store(
                "issue", claim, entity_id=issue.entity_id, expected_version=issue.position
            )
        except NeotomaError as error:
            if error.reason != "VERSION_MISMATCH":
                raise
            print(f"{name} was too late")
            return
        print(f"{name} claimed the issue")

        asked = await me.send("Seen this before?", to=[EXPERT], about=issue.entity_id)
        async with await me.watch_inbox(start=asked.cursor, timeout=30) as inbox:
            answer = await anext(inbox)
        print(f"{answer.sender} told {name}: {answer.body}")


async def advise(key: Key) -> None:
    """Answer the next question."""
    async with AsyncClient(key=key) as me, await me.watch_inbox(timeout=30) as inbox:
        question = await anext(inbox)
        print(f"{question.sender} asked {EXPERT}: {question.body}")
        await me.send("Yes. Renew the certificate.", reply_to=question.message_id)


def hire(owner: Client, name: str, *grants: str) -> Key:
    key = Key.generate()
    owner.register_key(name, key.public_key, allow=[*TALK_GRANTS, *grants])
    return key


async def main() -> None:
    with Client() as owner:
        daemons = {name: hire(owner, name, "read:issue", "write:issue") for name in DAEMONS}
        expert = hire(owner, EXPERT)
        owner.create_subscription(SUBSCRIPTION, types=["issue"])

        # Nobody is listening yet. The subscription starts before this, so nobody misses it.
        owner.store("issue", {"title": "The site is down", "status": "open"}, new=True)
        await asyncio.gather(advise(expert), *(triage(*daemon) for daemon in daemons.items()))
        owner.delete_subscription(SUBSCRIPTION)


if __name__ == "__main__":
    asyncio.run(main())
