"""Runs the daemon on a load balancer that writes and rotates HAProxy's access log, and counts refused requests.

HAProxy cannot write files, and the journal drops lines under load. So it sends each line to a UDP port on loopback.
systemd holds that port with a large buffer, in which lines wait while this process restarts.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import socket
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import paths
from .container_scripts.count_usage import Journal, append
from .host import usage
from .model.usage import UNKNOWN

ROTATE_BYTES, ROTATED_FILES = 100 * 1024**2, 9
BATCH_SECONDS, BATCH_LINES = 0.1, 20_000
SYSTEMD_SOCKET = 3  # The descriptor on which systemd passes the socket.


def serve() -> None:
    log, port, stopping = AccessLog(paths.ACCESS_LOG), socket.socket(fileno=SYSTEMD_SOCKET), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    os.umask(0o027)  # The log has clients' addresses.
    threading.Thread(target=usage.sum_up_forever, daemon=True).start()
    while not stopping.wait(BATCH_SECONDS):
        log.take(_waiting(port))
    log.take(_waiting(port))  # Read the socket once more, because at a shutdown no later process would.


class AccessLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._journals: dict[str, Journal] = {}
        self._trouble = ""

    def take(self, datagrams: Iterable[bytes]) -> None:
        """Append these lines to the log, and count the refused requests among them.

        While the disk is full the lines are dropped, but the counts wait in memory.
        """
        entries = [entry for datagram in datagrams if (entry := _parse(datagram))]
        for entry in entries:
            if entry["refusal"] != UNKNOWN:
                journal = self._journals.setdefault(entry["service"], Journal(paths.USAGE / entry["service"]))
                journal.add(entry["key"], {"refusals": 1})
        for journal in self._journals.values():
            with contextlib.suppress(OSError):
                journal.flush()
        if entries:
            self._write("".join(f"{json.dumps(entry)}\n" for entry in entries))

    def _write(self, lines: str) -> None:
        try:
            if self._path.exists() and self._path.stat().st_size >= ROTATE_BYTES:
                self._rotate()
            append(self._path, lines)
            self._trouble = ""
        except OSError as error:
            if not self._trouble:
                print(f"dropping lines until {self._path} can be written: {error}", flush=True)
            self._trouble = str(error)

    def _rotate(self) -> None:
        names = [self._path, *(Path(f"{self._path}.{number}") for number in range(1, ROTATED_FILES + 1))]
        for number in range(ROTATED_FILES, 0, -1):
            with contextlib.suppress(FileNotFoundError):
                names[number - 1].replace(names[number])


def _waiting(port: socket.socket) -> list[bytes]:
    datagrams: list[bytes] = []
    with contextlib.suppress(BlockingIOError):
        while len(datagrams) < BATCH_LINES:
            datagrams.append(port.recv(4096, socket.MSG_DONTWAIT))
    return datagrams


def _parse(datagram: bytes) -> dict[str, Any] | None:
    """Return a request's entry, or None for anything else, such as HAProxy's notice that a frontend has stopped."""
    with contextlib.suppress(ValueError, RecursionError):
        match entry := json.loads(datagram):
            case {"key": str(), "service": str(service), "refusal": str()} if re.fullmatch(r"[\w-][\w.-]*", service):
                return dict(entry)
    return None
