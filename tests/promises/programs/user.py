"""A program written against the release's Python client. It fails if an answer is wrong."""

import asyncio
from datetime import date
from decimal import Decimal

import neotoma

FIELDS = {"woven": date(2024, 5, 1), "price": Decimal("19.90"), "threads": 9007199254740993}

with neotoma.Client() as client, client.watch(types=["cloth"], timeout=60) as events:
    stored = client.store("cloth", FIELDS, key="twill", source="mill", idempotency_key="twill")
    again = client.store("cloth", FIELDS, key="twill", source="mill", idempotency_key="twill")
    assert (stored.replayed, again.replayed, again.position) == (False, True, stored.position)
    twill = stored.entity_id
    assert client.get(twill).fields == FIELDS
    assert next(events).observation_id == stored.observation_id

    client.write([neotoma.facts("cloth", {"price": Decimal("21")}, key="twill", source="shop")])
    assert list(client.get(twill).conflicts) == ["price"]
    assert next(events).fields_changed == ["price"]
    assert client.get(twill, known_at=stored.position).fields == FIELDS
    assert [entry.provenance.source for entry in client.history(twill)] == ["mill", "shop"]

    try:
        client.store("cloth", {"price": 1}, key="twill", idempotency_key="twill")
    except neotoma.NeotomaError as error:
        print(error.reason)


async def listed():
    async with neotoma.AsyncClient() as client:
        return [snapshot.entity_id async for snapshot in await client.list("cloth")]


assert asyncio.run(listed()) == [twill]
