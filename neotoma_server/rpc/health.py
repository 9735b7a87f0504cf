"""The standard health service. A server is healthy while its database answers."""

import asyncio
from collections.abc import Sequence

import structlog
from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse

from neotoma_server import monitoring
from neotoma_server.access.settings import Directory

# Serves whatever the database does, for a probe that restarts the process.
LIVENESS = "liveness"
_CHECK_SECONDS = 0.2

log = structlog.get_logger()


class Health:
    def __init__(self, service_names: Sequence[str], directory: Directory) -> None:
        self.servicer = health.aio.HealthServicer()
        self._names = ["", *service_names]
        self._directory = directory

    async def start(self) -> None:
        await self.servicer.set(LIVENESS, HealthCheckResponse.SERVING)
        await self._report(is_healthy=True)

    async def follow(self) -> None:
        """The directory polls the database anyway, so this adds no query."""
        was_healthy = True
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if (is_healthy := self._directory.is_current) != was_healthy:
                log.warning("healthy" if is_healthy else "unhealthy")
                await self._report(is_healthy)
                was_healthy = is_healthy

    async def _report(self, is_healthy: bool) -> None:
        monitoring.database_up.set(is_healthy)
        status = HealthCheckResponse.SERVING if is_healthy else HealthCheckResponse.NOT_SERVING
        for name in self._names:
            await self.servicer.set(name, status)
