"""The standard health service. A server is healthy while its database answers.

Whether its spaces take writes is a service apart. One stuck space is stuck on every server, so it
must not take them all out of a load balancer. Callers have no token, so only the log names it.
"""

import asyncio
from collections.abc import Callable, Sequence

import structlog
from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse

from neotoma_server import monitoring
from neotoma_server.access.settings import Directory

# Serves whatever the database does, for a probe that restarts the process.
LIVENESS = "liveness"
WRITES = "writes"
_CHECK_SECONDS = 0.2

log = structlog.get_logger()


class Health:
    def __init__(
        self,
        service_names: Sequence[str],
        directory: Directory,
        stalled_spaces: Callable[[], set[str]],
    ) -> None:
        self.servicer = health.aio.HealthServicer()
        self._names = ["", *service_names]
        self._directory = directory
        self._stalled_spaces = stalled_spaces

    async def start(self) -> None:
        await self.servicer.set(LIVENESS, HealthCheckResponse.SERVING)
        await self._report(is_healthy=True, stalled=set())

    async def follow(self) -> None:
        """The directory polls the database anyway, so this adds no query."""
        was_healthy, were_stalled = True, set[str]()
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            is_healthy, stalled = self._directory.is_current, self._stalled_spaces()
            if is_healthy != was_healthy:
                log.warning("healthy" if is_healthy else "unhealthy")
            for space in sorted(stalled ^ were_stalled):
                log.warning("writes stalled" if space in stalled else "writes resumed", space=space)
            if (is_healthy, stalled) != (was_healthy, were_stalled):
                await self._report(is_healthy, stalled)
                was_healthy, were_stalled = is_healthy, stalled

    async def _report(self, is_healthy: bool, stalled: set[str]) -> None:
        monitoring.database_up.set(is_healthy)
        monitoring.stalled_spaces.set(len(stalled))
        for name in self._names:
            await self._set(name, is_healthy)
        await self._set(WRITES, is_healthy and not stalled)

    async def _set(self, name: str, is_serving: bool) -> None:
        status = HealthCheckResponse.SERVING if is_serving else HealthCheckResponse.NOT_SERVING
        await self.servicer.set(name, status)
