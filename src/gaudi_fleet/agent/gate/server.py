"""Answers on the gate's port. HAProxy's agent check and HTTP share it, and their first lines tell them apart."""

from __future__ import annotations

import contextlib
import socket
import socketserver
import threading
import time

from .. import codec
from ..host.gate_client import GateView
from ..host.replica_files import ReplicaFiles
from ..model.replica import Phase
from . import metrics


class GateServer(socketserver.ThreadingTCPServer):
    """The gate's server.

    It reads the replica's files for every answer, so that nothing in this process can keep a gate open.
    """

    def __init__(self, files: ReplicaFiles, listener: socket.socket) -> None:
        super().__init__(("", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self._files = files
        self._service = files.load().service
        self._told_open: dict[str, float] = {}
        self._admitters: set[str] = set()
        self._lock = threading.Lock()

    def answer(self, line: str, peer: str) -> str:
        """Return the reply to the first line of a request from the address `peer`."""
        match line.split():
            case ["agent", service]:
                return "ready\n" if self._tell(peer, service, health_check=False) is Phase.SERVING else "maint\n"
            case ["GET" | "HEAD" | "OPTIONS", path, _] if path.startswith("/ready/"):
                phase = self._tell(peer, path.removeprefix("/ready/"), health_check=True)
                status = "200 OK" if phase is Phase.SERVING else "503 Service Unavailable"
                return _http(status, f"{phase.value if phase else 'another service'}\n")
            case ["GET", "/metrics", _]:
                return _http("200 OK", metrics.page(self._files))
            case ["GET", "/view", _]:
                return _http("200 OK", codec.dumps(self._view()))
        return _http("404 Not Found", f"ask for /ready/{self._service}\n")

    def _tell(self, peer: str, service: str, health_check: bool) -> Phase | None:
        """Return the phase to tell a balancer, and remember what it was told.

        None means that it asked about another service.
        """
        if service != self._service:  # This balancer has an outdated configuration.
            return None
        with self._lock:
            phase, _ = self._files.phase()
            if phase is Phase.SERVING:
                self._told_open[peer] = time.monotonic()
                self._admitters |= {peer} if health_check else set()
            else:
                self._told_open.pop(peer, None)
                self._admitters.discard(peer)
        return phase

    def _view(self) -> GateView:
        oldest = time.monotonic() - self._files.load().timers.gate_expiry
        with self._lock:
            still_sending = {peer for peer, told in self._told_open.items() if told > oldest}
            return GateView(believers=len(still_sending), admitters=len(still_sending & self._admitters))


class _Handler(socketserver.StreamRequestHandler):
    server: GateServer
    timeout = 2

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            line = self.rfile.readline(1024).decode("latin-1")
            if "HTTP/" in line:  # Closing with the headers unread would reset the connection.
                for _ in range(100):
                    if not self.rfile.readline(8192).strip():
                        break
            self.wfile.write(self.server.answer(line, self.client_address[0]).encode())


def _http(status: str, body: str) -> str:
    return f"HTTP/1.0 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body.encode())}\r\n\r\n{body}"
