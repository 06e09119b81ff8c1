"""Reads this host's TCP ports and connections, resolves names, and runs network calls in parallel under a timeout."""

from __future__ import annotations

import contextlib
import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from ..rpc.calls import query

T = TypeVar("T")
R = TypeVar("R")

ESTABLISHED, SYN_RECEIVED, LISTENING = "01", "03", "0A"
RESOLVER_TIMEOUT = 20  # Long enough for the resolver to give up on one name server and ask the next.
MAX_THREADS = 800  # Each may hold a socket, and a process usually gets 1,024 file descriptors.


class TcpTable:
    """One reading of the kernel's TCP sockets. It takes several milliseconds, so a caller should ask for it once.

    Requests in flight are counted here because the engine's own counters miss slow uploads and new requests.
    """

    def __init__(self) -> None:
        text = "".join(table.read_text() for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists())
        # A row has its number, the local address and port, the remote address, and the state.
        rows = re.findall(rf"\n *\d+: \w+:(\w+) (\S+) ({ESTABLISHED}|{SYN_RECEIVED}|{LISTENING}) ", text)
        self.listening = {int(port, 16) for port, _, state in rows if state == LISTENING}
        self.peers = [(int(port, 16), peer) for port, peer, state in rows if state != LISTENING]
        self.connections = Counter(port for port, _ in self.peers)


def connections() -> Counter[int]:
    """Return the number of open connections to each local port."""
    return TcpTable().connections


def listening() -> set[int]:
    """Return the local ports on which something listens."""
    return TcpTable().listening


def accepts_connections(port: int) -> bool:
    """Whether a local port accepts a connection. For polling, this is far cheaper than reading the kernel's table."""
    with socket.socket() as client:
        client.settimeout(1)
        # Where `ip_local_port_range` includes this port, the kernel may give it to the client, which would then connect
        # to itself although nothing listens. That cannot happen from another address.
        client.bind(("127.0.0.2", 0))
        return client.connect_ex(("127.0.0.1", port)) == 0


def http_get(connection: socket.socket, path: str) -> tuple[int, bytes]:
    """Return the status and body of a GET to a local daemon.

    HTTP/1.0 has no chunked replies, so this needs no http.client, which is slow to import.
    """
    connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
    with connection.makefile("rb") as reply:
        head, _, body = reply.read().partition(b"\r\n\r\n")
    return int(head.partition(b" ")[2][:3]), body


def in_parallel(work: Callable[[T], R], items: Iterable[T], timeout: float) -> dict[T, R]:
    """Run `work` on all the items at once, and return the results that are there when the timeout ends.

    An item is also left out if its name cannot be resolved or its socket fails. This is not a thread pool, because a
    pool would wait for a name server, which has no timeout of ours.
    """
    waiting, results, deadline = list(items), {}, time.monotonic() + timeout

    def work_through() -> None:
        with contextlib.suppress(IndexError):  # No item is left.
            while True:
                item = waiting.pop()
                with contextlib.suppress(OSError, UnicodeError):
                    results[item] = work(item)

    threads = [threading.Thread(target=work_through, daemon=True) for _ in waiting[:MAX_THREADS]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    waiting.clear()
    return dict(results)


@query(timeout_factor=4)
def look_up(names: tuple[str, ...]) -> dict[str, str]:
    """Return the IPv4 address that each name has on this host. A name that has none is left out."""
    return in_parallel(socket.gethostbyname, names, RESOLVER_TIMEOUT)
