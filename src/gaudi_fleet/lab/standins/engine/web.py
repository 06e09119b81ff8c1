"""Implements the fake vLLM's small HTTP/1.1 and ASGI server, with real vLLM's keep-alive and chunked streams."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

KEEP_ALIVE_SECONDS = 5

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes
    abandoned: Callable[[], bool]


@dataclass(frozen=True)
class Response:
    body: str | AsyncGenerator[str, None] = ""
    content_type: str | None = None
    status: int = 200


def document(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value, separators=(",", ":")), "application/json", status)


def application(answer: Callable[[Request], Awaitable[Response]]) -> App:
    """Make an ASGI application of a function that answers requests."""

    async def app(scope: Message, receive: Receive, send: Send) -> None:
        headers, body = _decoded(scope["headers"]), (await receive())["body"]
        response = await answer(Request(scope["method"], scope["path"], headers, body, scope["abandoned"]))
        whole = response.body.encode() if isinstance(response.body, str) else b""
        fields = {"content-type": response.content_type} if response.content_type else {}
        fields |= {"content-length": str(len(whole))} if isinstance(response.body, str) else {}
        await send({"type": "http.response.start", "status": response.status, "headers": _encoded(fields)})
        if not isinstance(response.body, str):
            async with contextlib.aclosing(response.body) as pieces:
                async for piece in pieces:
                    await send({"type": "http.response.body", "body": piece.encode(), "more_body": True})
        await send({"type": "http.response.body", "body": whole})

    return app


class Server:
    def __init__(self, app: App, headers: Mapping[str, str]) -> None:
        self._app, self._headers = app, headers
        self._idle: set[asyncio.StreamWriter] = set()
        self.busy = 0

    async def listen(self, host: str, port: int) -> None:
        self._listener = await asyncio.start_server(self._serve_connection, host, port, backlog=2048)

    def stop_listening(self) -> None:
        self._listener.close()
        for writer in self._idle:
            writer.close()

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ended = (OSError, EOFError, ValueError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*ended):
            idle_timeout = math.inf  # uvicorn starts its timer only after a response.
            while self._listener.is_serving():
                self._idle.add(writer)
                timer = asyncio.get_running_loop().call_later(idle_timeout, writer.close)
                idle_timeout = KEEP_ALIVE_SECONDS
                try:
                    head = await reader.readuntil(b"\r\n\r\n")
                finally:
                    timer.cancel()
                    self._idle.discard(writer)
                self.busy += 1
                try:
                    if not await self._exchange(head.decode("latin-1"), reader, writer):
                        return
                finally:
                    self.busy -= 1

    async def _exchange(self, head: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        """Answer one request, and return whether the connection stays open."""
        received = time.time()
        first, *lines = head.strip().split("\r\n")
        method, target, protocol = first.split()
        headers = {name.lower(): value.strip(" \t") for name, _, value in (line.partition(":") for line in lines)}
        if headers.get("expect", "").lower() == "100-continue":
            writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await _body(reader, headers)
        keep_alive = protocol == "HTTP/1.1" and headers.get("connection", "").lower() != "close"
        fields = {**self._headers, "X-Standin-Received": f"{received:.6f}"}
        fields |= {} if keep_alive else {"connection": "close"}

        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                fields.update(_decoded(message["headers"]))
                fields.update({} if "content-length" in fields else {"transfer-encoding": "chunked"})
                writer.write(_head(message["status"], fields))
                return
            data = b"" if method == "HEAD" else message["body"]
            writer.write(data if "content-length" in fields else b"%x\r\n%s\r\n" % (len(data), data))
            await writer.drain()

        scope: Message = {"type": "http", "method": method, "path": target.partition("?")[0]}
        scope |= {"headers": _encoded(headers), "abandoned": lambda: reader.at_eof() or writer.is_closing()}
        await self._app(scope, receive, send)
        return keep_alive


async def _body(reader: asyncio.StreamReader, headers: Mapping[str, str]) -> bytes:
    if headers.get("transfer-encoding", "").lower() != "chunked":
        return await reader.readexactly(int(headers.get("content-length", 0)))
    chunks = []
    while length := int((await reader.readline()).split(b";")[0], 16):
        chunks.append((await reader.readexactly(length + 2))[:-2])
    await reader.readline()
    return b"".join(chunks)


def _encoded(fields: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in fields.items()]


def _decoded(fields: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in fields}


def _head(status: int, fields: Mapping[str, str]) -> bytes:
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *(f"{k}: {v}" for k, v in fields.items()), "", ""]
    return "\r\n".join(lines).encode()
