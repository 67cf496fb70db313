"""HTTP to a replica's own server. Nothing is decoded or rewritten, apart from the framing of each hop."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass

import h11

Headers = list[tuple[bytes, bytes]]

# Those of one connection. Names are in lower case, in ASGI and in h11.
HOP_HEADERS = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"}
READ_BYTES = 64 << 10


@dataclass(frozen=True, repr=False)  # a key is among the headers
class RequestHead:
    method: str
    target: bytes
    headers: Headers


@dataclass(frozen=True)
class ResponseHead:
    status: int
    headers: Headers


Part = ResponseHead | bytes


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name, value) for name, value in headers if name not in HOP_HEADERS]


def _request(head: RequestHead, size_bytes: int, expect: bool) -> h11.Request:
    headers = [(name, value) for name, value in _end_to_end(head.headers) if name != b"content-length"]
    if all(name != b"host" for name, _ in headers):
        headers.append((b"host", b"localhost"))  # as the server reads a request in HTTP/1.0 that has none
    headers += [(b"content-length", b"%d" % size_bytes), (b"connection", b"close")]
    if expect:
        headers.append((b"expect", b"100-continue"))
    return h11.Request(method=head.method, target=head.target, headers=headers)


async def exchange(port: int, head: RequestHead, body: bytes | int) -> AsyncGenerator[Part, None]:
    """Gives the response's head, and then its body as it comes. Closing the generator cancels the answer.

    A size in place of the body only asks whether the server would read so much after this head. The response is then
    its refusal, or nothing.
    """
    connection = h11.Connection(h11.CLIENT)
    request = _request(head, len(body), False) if isinstance(body, bytes) else _request(head, body, True)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        # Nothing waits for the writes, since a refusal can come before the body is read.
        writer.write(connection.send(request))
        if isinstance(body, bytes):
            writer.write(body)
        arrived: list[bytes] = []
        while True:
            event = connection.next_event()
            if isinstance(event, h11.Data):
                arrived.append(event.data)
                continue
            # Chunks that came together travel together, since Ray's cost is by the message.
            if arrived:
                yield b"".join(arrived)
                arrived.clear()
            if event is h11.NEED_DATA:
                connection.receive_data(await reader.read(READ_BYTES))
            elif isinstance(event, h11.Response):
                yield ResponseHead(event.status_code, _end_to_end(event.headers))
            else:
                return
    finally:
        writer.transport.abort()


async def health(port: int) -> str | None:
    """What is wrong with the server, if anything."""
    async with contextlib.aclosing(exchange(port, RequestHead("GET", b"/health", []), b"")) as response:
        head, *body = [part async for part in response]
    if isinstance(head, ResponseHead) and head.status == 200:
        return None
    return b"".join(part for part in body if isinstance(part, bytes)).decode(errors="replace")
