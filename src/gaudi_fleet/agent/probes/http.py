"""Sends the HTTP requests with which gaudi-fleet tests a vLLM server's answers (its "probes"), and reads the replies.

Each request has a hard deadline, and each way of failing raises its own `InvalidReply`. The client is built on
`http.client`, which ignores proxy variables and follows no redirect, so an API key goes only to the URL that was given.
"""

from __future__ import annotations

import contextlib
import io
import json
import socket
import threading
from collections.abc import Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .failures import ErrorEvent, HttpError, InvalidReply, ReplyTimeout, UnterminatedStream, excerpt

if TYPE_CHECKING:
    from http.client import HTTPConnection, HTTPResponse

CONNECT_SECONDS = 10
LARGEST_REPLY = 16 << 20
ENGINE_LOG = "the engine: read its log"
SUSPECTS = {401: "the API key", 403: "the API key", 404: "the URL or the model's name"}


class Transport:
    """Sends requests to one server, from any thread. A request with a body is a POST, and any other is a GET."""

    def __init__(self, url: str, api_key: str | None = None) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self.api_key = api_key
        self.aborted = threading.Event()
        self._sockets: set[socket.socket] = set()

    def abort(self) -> None:
        """End the requests in flight, and refuse new ones."""
        self.aborted.set()
        for open_socket in self._sockets.copy():
            _shut_down(open_socket)

    def redact(self, text: str) -> str:
        """Mask the API key. A server or a command may echo it, and their output goes into receipts and logs."""
        return text.replace(self.api_key, "***") if self.api_key else text

    def text(self, path: str, body: Mapping[str, Any] | None, timeout: float) -> str:
        with self._exchange(path, body, timeout) as (response, request):
            data = response.read(LARGEST_REPLY)
            if len(data) == LARGEST_REPLY:
                raise InvalidReply(request, "a reply that ends", f"an endless reply: over {LARGEST_REPLY >> 20} MB")
            if response.length:
                raise InvalidReply(request, "a whole reply", f"a cut reply, {response.length} bytes short", ENGINE_LOG)
            return data.decode(errors="replace")

    def json(self, path: str, body: Mapping[str, Any] | None, timeout: float) -> dict[str, Any]:
        return self._document(_request_label(path, body), self.text(path, body, timeout))

    def events(self, path: str, body: Mapping[str, Any], timeout: float, max_events: int) -> list[dict[str, Any]]:
        """Read a whole stream, and return its events."""
        return list(self.stream(path, body, timeout, max_events))

    def stream(
        self, path: str, body: Mapping[str, Any], timeout: float, max_events: int
    ) -> Generator[dict[str, Any], None, None]:
        """Yield each server-sent event as it arrives.

        A stream of more than `max_events` counts as endless, and one that ends without [DONE] raises
        `UnterminatedStream`.
        """
        events, remaining, data, not_an_event = 0, LARGEST_REPLY, "", ""
        with self._exchange(path, body, timeout) as (response, request):
            lines = io.TextIOWrapper(response, encoding="utf-8-sig", errors="replace")
            while line := lines.readline(remaining):
                remaining -= len(line)
                if events > max_events or not remaining:
                    raise InvalidReply(request, "a stream that ends", f"an endless stream: {events} events so far")
                field, _, value = line.partition(":")
                if field == "data" and value.strip() == "[DONE]" and not data:
                    return
                if field == "error":  # llama.cpp reports an error in a field of this name.
                    raise self._error_event(request, value)
                if field == "data":
                    data += value.strip()
                elif field.strip() not in ("", "event", "id", "retry"):
                    not_an_event = not_an_event or line
                # An event may take several lines, and some servers leave out the empty line that should end it.
                if data and (line == "\n" or (line.endswith("\n") and _is_json(data))):
                    events += 1
                    yield self._document(request, data)
                    data = ""
            if not_an_event and not events:
                got = f"no stream, but {excerpt(self.redact(not_an_event))}"
                raise InvalidReply(request, "a stream of events", got, "a server or a proxy that does not stream")
            raise UnterminatedStream(
                request, "a stream up to [DONE]", f"a cut stream, after {events} events", ENGINE_LOG
            )

    @contextlib.contextmanager
    def _exchange(
        self, path: str, body: Mapping[str, Any] | None, timeout: float
    ) -> Iterator[tuple[HTTPResponse, str]]:
        """Send a request, and yield the response and a label for messages. The timeout covers reading the body too."""
        from http.client import HTTPException

        request, expired = _request_label(path, body), threading.Event()
        connection = self._connect(request, min(timeout, CONNECT_SECONDS))
        sock = connection.sock
        sock.settimeout(None)

        # A timer enforces the deadline. A socket's own timeout restarts with each byte, so a slow reply never hits it.
        def expire() -> None:
            expired.set()
            _shut_down(sock)

        timer = threading.Timer(timeout, expire)
        timer.daemon = True
        timer.start()
        self._sockets.add(sock)
        try:
            if self.aborted.is_set():
                raise InvalidReply(request, "a reply", "cancelled")
            with self._send(connection, path, body) as response:
                if response.status != 200:
                    raise self._http_error(request, response)
                yield response, request
            if expired.is_set():
                raise TimeoutError
        except (OSError, HTTPException, InvalidReply) as error:
            if expired.is_set():
                got = "a timeout: silence, or an endless reply"
                raise ReplyTimeout(
                    request, f"a whole reply within {timeout:g} s", got, "a hung or overloaded engine"
                ) from None
            if isinstance(error, InvalidReply):
                raise
            kind = "stream" if body and body.get("stream") else "reply"
            raise InvalidReply(
                request, f"a whole {kind}", f"a cut {kind} ({type(error).__name__})", ENGINE_LOG
            ) from None
        finally:
            timer.cancel()
            self._sockets.discard(sock)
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
            failure = ReplyTimeout if isinstance(error, TimeoutError) else InvalidReply
            raise failure(request, "a connection", f"no connection: {error}", "the URL, or a dead engine") from None
        return connection

    def _send(self, connection: HTTPConnection, path: str, body: Mapping[str, Any] | None) -> HTTPResponse:
        headers = {"User-Agent": "gaudi-fleet-probe", "Content-Type": "application/json", "Connection": "close"}
        if self.api_key:
            if not (self.api_key.isascii() and self.api_key.isprintable()):  # http.client's error would show it.
                raise InvalidReply(
                    _request_label(path, body), "a printable API key", "one that no header can hold", "the API key"
                )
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
            raise InvalidReply(
                request, "a JSON object", f"bad JSON: {excerpt(self.redact(text))}", "the URL, or a proxy on the way"
            )
        if document.get("error"):
            raise self._error_event(request, text)
        return document

    def _error_event(self, request: str, text: str) -> ErrorEvent:
        got = f"an error event inside a 200: {_error_message(self.redact(text))}"
        return ErrorEvent(request, "an answer", got, ENGINE_LOG)

    def _http_error(self, request: str, response: HTTPResponse) -> HttpError:
        status, message = response.status, _error_message(self.redact(response.read(1 << 16).decode(errors="replace")))
        suspect = SUSPECTS.get(status, ENGINE_LOG if status >= 500 else "the engine's flags")
        error = HttpError(request, "HTTP 200", f"HTTP {status}: {message}", suspect)
        error.status = status
        return error


def _request_label(path: str, body: Mapping[str, Any] | None) -> str:
    return f"GET {path}" if body is None else f"POST {path}{', streamed' if body.get('stream') else ''}"


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _shut_down(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def _error_message(text: str) -> str:
    """Quote the message of an error in OpenAI's format, or the whole text if it has another format."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        error = json.loads(text)["error"]
        return excerpt(error["message"] if isinstance(error, dict) else error)
    return excerpt(text)
