"""The kernel's view of TCP ports. It sees slow uploads and new requests, which the engine's counters miss."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

ESTABLISHED, SYN_RECEIVED, LISTENING = "01", "03", "0A"


def connections() -> Counter[int]:
    return _ports(ESTABLISHED, SYN_RECEIVED)


def listening() -> set[int]:
    return set(_ports(LISTENING))


def _ports(*states: str) -> Counter[int]:
    tables = [table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists()]
    row = re.compile(rf"\n *\d+: \w+:(\w+) \S+ (?:{'|'.join(states)}) ")  # number, local address, remote address, state
    return Counter(int(port, 16) for table in tables for port in row.findall(table.read_text()))
