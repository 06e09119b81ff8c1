"""Answers HAProxy's health checks and `/metrics` requests for the gate, the health-check sidecar of one vLLM engine.

HAProxy's agent-check protocol and HTTP share one port. A request's first line tells them apart.
"""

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
    """The TCP server on the gate's port.

    It reads the replica's files for every answer, so that no stale state in this process can report an engine as ready.
    """

    def __init__(self, files: ReplicaFiles, listener: socket.socket) -> None:
        super().__init__(("", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self._files = files
        replica = files.load()
        self._service, self._expiry = replica.service, replica.timers.gate_expiry
        self._told_open: dict[str, float] = {}
        # When each health check last got a 200, by the balancer's address and its name if it gives one.
        self._admitted: dict[tuple[str, str], float] = {}
        self._lock = threading.Lock()

    def answer(self, line: str, peer: str, balancer: str = "") -> str:
        """Return the reply to the first line of a request from the address `peer`. Our balancers give their name."""
        match line.split():
            case ["agent", service]:
                return "ready\n" if self._tell(peer, service) is Phase.SERVING else "maint\n"
            case ["GET" | "HEAD" | "OPTIONS", path, _] if path.startswith("/ready/"):
                phase = self._tell(peer, path.removeprefix("/ready/"), checker=balancer)
                status = "200 OK" if phase is Phase.SERVING else "503 Service Unavailable"
                return _http(status, f"{phase.value if phase else 'another service'}\n")
            case ["GET", "/metrics", _]:
                return _http("200 OK", metrics.page(self._files))
            case ["GET", "/view", _]:
                return _http("200 OK", codec.dumps(self._view()))
        return _http("404 Not Found", f"ask for /ready/{self._service}\n")

    def _tell(self, peer: str, service: str, checker: str | None = None) -> Phase | None:
        """Return the phase to tell a balancer, and remember what it was told.

        None means that it asked about another service. `checker` is the name that came with a health check.
        """
        if service != self._service:  # This balancer has an outdated configuration.
            return None
        with self._lock:
            phase, _ = self._files.phase()
            if phase is Phase.SERVING:
                self._told_open[peer] = time.monotonic()
                if checker is not None:
                    self._admitted = self._admitters() | {(peer, checker): time.monotonic()}
            else:
                self._told_open.pop(peer, None)
                self._admitted.clear()
        return phase

    def _admitters(self) -> dict[tuple[str, str], float]:
        oldest = time.monotonic() - self._expiry
        return {checker: told for checker, told in self._admitted.items() if told > oldest}

    def _view(self) -> GateView:
        oldest = time.monotonic() - self._files.load().timers.gate_expiry
        with self._lock:
            still_sending = {peer for peer, told in self._told_open.items() if told > oldest}
            names = [name for _, name in self._admitters()]
        # Our balancers give their name. Unnamed ones count only if none of ours has asked, so that they cannot hide one
        # of ours that cannot reach the engine.
        return GateView(believers=len(still_sending), admitters=sum(map(bool, names)) or len(names))


class _Handler(socketserver.StreamRequestHandler):
    server: GateServer
    timeout = 2

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            line, balancer = self.rfile.readline(1024).decode("latin-1"), ""
            if "HTTP/" in line:  # Closing with the headers unread would reset the connection.
                for _ in range(100):
                    name, _, value = self.rfile.readline(8192).decode("latin-1").strip().partition(":")
                    if not name:
                        break
                    if name == "x-gaudi-balancer":
                        balancer = value
            self.wfile.write(self.server.answer(line, self.client_address[0], balancer).encode())


def _http(status: str, body: str) -> str:
    return f"HTTP/1.0 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body.encode())}\r\n\r\n{body}"
