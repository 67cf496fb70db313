"""The deployment that takes HTTP from Ray's proxy and passes it to a replica. It retries nothing."""

import asyncio
import json
import logging
from typing import Any

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .affinity import Affinity, affinity_of
from .upstream import RequestHead, ResponseHead

log = logging.getLogger("ray.serve")

# As in the server, by default.
SMALL_BODY_BYTES = 64 << 10
BODY_SECONDS = 600
# Ray would keep a request for ever while there is no replica.
ROUTING_SECONDS = 60


class _Relay(Response):
    """Ray takes any `Response` for an ASGI application, so this one can read the request as it answers."""

    def __init__(self, replicas: DeploymentHandle[Any], request: Request) -> None:
        super().__init__()
        self._replicas = replicas
        self._request = request
        self._started = False
        scope = request.scope
        prefix = scope.get("root_path", "")
        self._path: str = scope["path"].removeprefix(prefix)
        target = scope["raw_path"].removeprefix(prefix.encode()) or b"/"
        query = scope["query_string"]
        self._head = RequestHead(request.method, target + b"?" + query if query else target, list(scope["headers"]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            body = await asyncio.wait_for(self._read_body(), BODY_SECONDS)
            if body is not None:
                await self._ask(affinity_of(self._path, dict(self._head.headers), body), body)
        except ClientDisconnect:
            return
        except (RayError, RayServeException) as error:
            log.warning("a request failed with its replica: %s", str(error).strip().rpartition("\n")[2])
            # A response that has begun is left without its last chunk, so the client knows that it is cut short.
            if not self._started:
                await self._refuse(503, "the replica ended or could not start; try again shortly")
        except asyncio.TimeoutError:
            await self._refuse(408, "the request did not arrive in time; send it again")

    async def _read_body(self) -> bytes | None:
        """None if it has been refused. A server judges the head and the size as soon as a body is large."""
        declared = int(self._request.headers.get("content-length", 0))
        allowed = SMALL_BODY_BYTES
        body = bytearray()
        async for chunk in self._request.stream():
            body += chunk
            size = max(declared, len(body))
            if size > allowed:
                await self._ask(Affinity(), size)
                if self._started:
                    return None
                allowed = 2 * size
        return bytes(body)

    async def _ask(self, affinity: Affinity, body: bytes | int) -> None:
        # When the client leaves, Ray cancels this call and the one that it made.
        parts: Any = self._replicas.remote(affinity, self._head, body)
        try:
            await asyncio.wait_for(anext(parts), ROUTING_SECONDS)
        except asyncio.TimeoutError:
            parts.cancel()
            return await self._refuse(503, "no replica is ready; try again, or see `serve status` for the cause")
        whole: bytearray | None = None
        async for part in parts:
            if isinstance(part, ResponseHead):
                self._started = True
                whole = bytearray() if b"content-length" in dict(part.headers) else None
                await self._send({"type": "http.response.start", "status": part.status, "headers": part.headers})
            elif whole is None:
                await self._send({"type": "http.response.body", "body": part, "more_body": True})
            else:
                # A client may hang up as soon as it has this, which before the last message would count as leaving.
                whole += part
        if self._started:
            await self._send({"type": "http.response.body", "body": bytes(whole or b"")})

    async def _refuse(self, status: int, message: str) -> None:
        error: dict[str, object] = {"error": {"message": message, "type": "server_error", "param": None, "code": None}}
        if self._path.startswith("/v1/messages"):
            error = {"type": "error", "error": {"type": "api_error", "message": message}}
        elif self._path.startswith(("/api/", "/v2")):
            error = {"error": message}
        self._started = True
        response = Response(json.dumps(error), status, {"Retry-After": "2"}, "application/json")
        await response(self._request.scope, self._request.receive, self._send)


class Gateway:
    def __init__(self, replicas: DeploymentHandle[Any]) -> None:
        self._replicas = replicas.options(method_name="forward", stream=True)

    async def __call__(self, request: Request) -> Response:
        return _Relay(self._replicas, request)
