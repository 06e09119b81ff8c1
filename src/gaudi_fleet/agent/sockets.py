"""The kernel's view of TCP ports. It sees slow uploads and new requests, which the engine's counters miss."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

ESTABLISHED, SYN_RECEIVED, LISTENING = "01", "03", "0A"


def connections() -> Counter[int]:
    return _ports(ESTABLISHED, SYN_RECEIVED)


def listening() -> set[int]:
    return set(_ports(LISTENING))


def _ports(*states: str) -> Counter[int]:
    tables = [table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists()]
    rows = (line.split() for table in tables for line in table.read_text().splitlines()[1:])
    return Counter(int(row[1].rpartition(":")[2], 16) for row in rows if row[3] in states)
