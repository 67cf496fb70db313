"""The deployment of which each replica owns one server."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator

import h11
from ray import serve

from . import upstream
from .affinity import REPLICA_HEADER, Affinity
from .process import ServerProcess, StartError
from .settings import Settings
from .upstream import Part, RequestHead, ResponseHead

log = logging.getLogger("ray.serve")

HEALTH_SECONDS = 20  # less than Ray allows a check
SILENT_CHECKS = 3


def _die_too(status: int) -> None:
    # Ray stops routing to a dead actor at once, but to an unhealthy one only after three checks.
    log.error("the server ended with status %d, so its replica ends too", status)
    os._exit(1)


class Replica:
    _server: ServerProcess | None = None
    _silent_checks = 0

    def __init__(self, settings: Settings) -> None:
        # The server would check this itself, but it sees only loopback, whatever Ray's proxy listens on.
        if not settings.no_auth and not os.environ.get("TETRAD_API_KEY"):
            raise StartError(
                "TETRAD_API_KEY is not set on this node, so anyone who reaches Ray's port could use the model; set it "
                "before `ray start`, or set `no_auth` if something else guards the port"
            )
        self._name: str = serve.get_replica_context().replica_id.unique_id
        self._server = ServerProcess(settings.command(self._name), lambda line: log.info("%s", line), _die_too)
        self._port = self._server.port

    async def forward(self, affinity: Affinity, head: RequestHead, body: bytes | int) -> AsyncIterator[Part]:
        """`upstream.exchange` with this replica's server. `affinity` is for the router.

        An empty part comes first, to tell a long answer from a request that no replica has taken.
        """
        yield b""
        try:
            async with contextlib.aclosing(upstream.exchange(self._port, head, body)) as response:
                async for part in response:
                    if isinstance(part, ResponseHead):
                        part.headers.append((REPLICA_HEADER, self._name.encode()))
                    yield part
        except h11.LocalProtocolError:
            # h11's own message quotes the header at fault, which may hold a key.
            yield ResponseHead(400, [(b"content-type", b"text/plain")])
            yield b"the request is not valid HTTP/1; check its target, and that it has one Host header"

    async def check_health(self) -> None:
        try:
            fault = await asyncio.wait_for(upstream.health(self._port), HEALTH_SECONDS)
            self._silent_checks = 0
        except asyncio.TimeoutError:
            fault = f"it did not answer within {HEALTH_SECONDS} s"
            self._silent_checks += 1
        if self._silent_checks == SILENT_CHECKS:
            # Ray would first wait for the server's requests to end, and they never do.
            log.error("the server hangs, so it ends with its replica")
            os._exit(1)
        if fault:
            raise RuntimeError(f"the server is not healthy: {fault}")

    def __del__(self) -> None:
        """Ray calls this once the replica's requests have drained."""
        if self._server is not None:
            self._server.stop()
