"""HTTP with a hard deadline, in which each way of going wrong has a name.

`http.client` knows no proxy variables and follows no redirect, so a key goes only where it was meant to.
"""

from __future__ import annotations

import contextlib
import io
import json
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .failures import Broken, ErrorEvent, Late, Refused, Unterminated, excerpt

if TYPE_CHECKING:
    from http.client import HTTPConnection, HTTPResponse

CONNECT_SECONDS = 10
LARGEST_REPLY = 16 << 20
ENGINE_LOG = "the engine: read its log"
SUSPECTS = {401: "the API key", 403: "the API key", 404: "the URL or the model's name"}


class Transport:
    def __init__(self, url: str, api_key: str | None = None) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self.api_key = api_key
        self.aborted = threading.Event()
        self._sockets: set[socket.socket] = set()

    def abort(self) -> None:
        """End the requests in flight, and refuse new ones."""
        self.aborted.set()
        for open_socket in self._sockets.copy():
            _hang_up(open_socket)

    def redact(self, text: str) -> str:
        """A server or a command may echo the key, and evidence goes into receipts and logs."""
        return text.replace(self.api_key, "***") if self.api_key else text

    def text(self, path: str, body: Mapping[str, Any] | None, timeout: float) -> str:
        with self._exchange(path, body, timeout) as (response, request):
            data = response.read(LARGEST_REPLY)
            if len(data) == LARGEST_REPLY:
                raise Broken(request, "a reply that ends", f"an endless reply: over {LARGEST_REPLY >> 20} MB")
            if response.length:
                raise Broken(request, "a whole reply", f"a cut reply, {response.length} bytes short", ENGINE_LOG)
            return data.decode(errors="replace")

    def json(self, path: str, body: Mapping[str, Any] | None, timeout: float) -> dict[str, Any]:
        return self._document(_name(path, body), self.text(path, body, timeout))

    def events(self, path: str, body: Mapping[str, Any], timeout: float, most: int) -> list[dict[str, Any]]:
        return list(self.stream(path, body, timeout, most))

    def stream(self, path: str, body: Mapping[str, Any], timeout: float, most: int) -> Iterator[dict[str, Any]]:
        """Each server-sent event as it arrives. A stream that ends without [DONE] raises `Unterminated`."""
        events, room, data, stray = 0, LARGEST_REPLY, "", ""
        with self._exchange(path, body, timeout) as (response, request):
            lines = io.TextIOWrapper(response, encoding="utf-8-sig", errors="replace")
            while line := lines.readline(room):
                room -= len(line)
                if events > most or not room:
                    raise Broken(request, "a stream that ends", f"an endless stream: {events} events so far")
                field, _, value = line.partition(":")
                if field == "data" and value.strip() == "[DONE]" and not data:
                    return
                if field == "error":  # as llama.cpp sends it
                    raise self._error_event(request, value)
                if field == "data":
                    data += value.strip()
                elif field.strip() not in ("", "event", "id", "retry"):
                    stray = stray or line
                # An event may take several lines, and some servers leave out the empty line that should end it.
                if data and (line == "\n" or (line.endswith("\n") and _is_json(data))):
                    events += 1
                    yield self._document(request, data)
                    data = ""
            if stray and not events:
                got = f"no stream, but {excerpt(self.redact(stray))}"
                raise Broken(request, "a stream of events", got, "a server or a proxy that does not stream")
            raise Unterminated(request, "a stream up to [DONE]", f"a cut stream, after {events} events", ENGINE_LOG)

    @contextlib.contextmanager
    def _exchange(
        self, path: str, body: Mapping[str, Any] | None, timeout: float
    ) -> Iterator[tuple[HTTPResponse, str]]:
        from http.client import HTTPException

        request, expired = _name(path, body), threading.Event()
        connection = self._connect(request, min(timeout, CONNECT_SECONDS))
        line = connection.sock
        line.settimeout(None)

        # A socket's own timeout starts afresh with each byte, so a trickle would never meet it.
        def expire() -> None:
            expired.set()
            _hang_up(line)

        timer = threading.Timer(timeout, expire)
        timer.daemon = True
        timer.start()
        self._sockets.add(line)
        try:
            if self.aborted.is_set():
                raise Broken(request, "a reply", "cancelled")
            with self._send(connection, path, body) as response:
                if response.status != 200:
                    raise self._refusal(request, response)
                yield response, request
            if expired.is_set():
                raise TimeoutError
        except (OSError, HTTPException, Broken) as error:
            if expired.is_set():
                got = "a timeout: silence, or an endless reply"
                raise Late(request, f"a whole reply within {timeout:g} s", got, "a hung or overloaded engine") from None
            if isinstance(error, Broken):
                raise
            kind = "stream" if body and body.get("stream") else "reply"
            raise Broken(request, f"a whole {kind}", f"a cut {kind} ({type(error).__name__})", ENGINE_LOG) from None
        finally:
            timer.cancel()
            self._sockets.discard(line)
            connection.close()

    def _connect(self, request: str, timeout: float) -> HTTPConnection:
        from http import client

        try:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("not an http:// or https:// URL")
            kind = client.HTTPSConnection if parts.scheme == "https" else client.HTTPConnection
            connection = kind(parts.hostname, parts.port or kind.default_port, timeout=timeout)
            connection.connect()
        except (OSError, ValueError, client.HTTPException) as error:
            failure = Late if isinstance(error, TimeoutError) else Broken
            raise failure(request, "a connection", f"no connection: {error}", "the URL, or a dead engine") from None
        return connection

    def _send(self, connection: HTTPConnection, path: str, body: Mapping[str, Any] | None) -> HTTPResponse:
        headers = {"User-Agent": "gaudi-fleet-probe", "Content-Type": "application/json", "Connection": "close"}
        if self.api_key:
            if not (self.api_key.isascii() and self.api_key.isprintable()):  # http.client's error would quote it
                raise Broken(_name(path, body), "a printable API key", "one that no header can hold", "the API key")
            headers["Authorization"] = f"Bearer {self.api_key}"
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        connection.request(method, urlsplit(self.url).path + path, data, headers)
        return connection.getresponse()

    def _document(self, request: str, text: str) -> dict[str, Any]:
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            raise Broken(
                request, "a JSON object", f"bad JSON: {excerpt(self.redact(text))}", "the URL, or a proxy on the way"
            )
        if document.get("error"):
            raise self._error_event(request, text)
        return document

    def _error_event(self, request: str, text: str) -> ErrorEvent:
        got = f"an error event inside a 200: {_message(self.redact(text))}"
        return ErrorEvent(request, "an answer", got, ENGINE_LOG)

    def _refusal(self, request: str, response: HTTPResponse) -> Refused:
        status, said = response.status, _message(self.redact(response.read(1 << 16).decode(errors="replace")))
        suspect = SUSPECTS.get(status, ENGINE_LOG if status >= 500 else "the engine's flags")
        refusal = Refused(request, "HTTP 200", f"HTTP {status}: {said}", suspect)
        refusal.status = status
        return refusal


def _name(path: str, body: Mapping[str, Any] | None) -> str:
    return f"GET {path}" if body is None else f"POST {path}{', streamed' if body.get('stream') else ''}"


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _hang_up(line: socket.socket) -> None:
    with contextlib.suppress(OSError):
        line.shutdown(socket.SHUT_RDWR)


def _message(text: str) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        error = json.loads(text)["error"]
        return excerpt(error["message"] if isinstance(error, dict) else error)
    return excerpt(text)
