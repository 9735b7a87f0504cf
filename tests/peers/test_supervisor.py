"""The supervisor waits for each link that it stops, so one that went on would hold up the rest."""

import asyncio
from types import SimpleNamespace

import pytest

from neotoma_server.sync.supervisor import Keeper


class IdleKeeper(Keeper):
    async def _claim(self):
        return True

    async def _renew(self, lease_us):
        return True

    async def _keep_dialling(self):
        await asyncio.Event().wait()


@pytest.mark.parametrize("turns", range(4))
def test_a_link_stops_although_it_has_just_had_news(turns):
    async def stops():
        keeper = IdleKeeper(SimpleNamespace(instance=SimpleNamespace(database=None)), "", None)
        keeping = asyncio.create_task(keeper.keep())
        await asyncio.sleep(0.01)
        keeper._has_news.set()
        for _ in range(turns):
            await asyncio.sleep(0)
        keeping.cancel()
        await asyncio.wait([keeping], timeout=10)
        return keeping.cancelled()

    assert asyncio.run(stops())
