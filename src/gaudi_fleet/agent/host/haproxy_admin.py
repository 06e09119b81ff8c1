"""Talks to the running HAProxy through its admin socket."""

from __future__ import annotations

import csv
import re
import socket
from collections.abc import Mapping
from pathlib import Path

from .. import paths
from ..model.traffic import BackendServer, ResponseCounts

ADMIN_SOCKET = paths.BALANCER_RUN / "admin.sock"


def command(line: str) -> str:
    """Send a command, and return the reply, or "" if HAProxy does not answer."""
    try:
        with socket.socket(socket.AF_UNIX) as admin:
            admin.settimeout(5)
            admin.connect(str(ADMIN_SOCKET))
            admin.sendall(f"{line}\n".encode())
            with admin.makefile() as reply:
                return reply.read()
    except OSError:
        return ""


def statistics() -> list[dict[str, str]]:
    """Return a row for each frontend, backend and server."""
    return list(csv.DictReader(command("show stat").removeprefix("# ").splitlines()))


def servers(rows: list[dict[str, str]]) -> dict[str, BackendServer]:
    """Return the replicas among rows of statistics. Their servers are named REPLICA:ADDRESS:PORT."""
    return {row["svname"]: _server(row) for row in rows if ":" in row["svname"]}


def read_map(path: Path) -> dict[str, str]:
    """Return what HAProxy now has in the map that it loaded from this file. Each line is an id, a key and a value."""
    lines = (line.split(" ", 2) for line in command(f"show map {path}").splitlines() if line.startswith("0x"))
    return {key: value for _, key, value in lines}


def write_map(path: Path, wanted: Mapping[str, str]) -> None:
    """Change a map in HAProxy's memory. Its file stays as it is."""
    now = read_map(path)
    for key, value in wanted.items():
        if now.get(key) != value:
            command(f"{'set' if key in now else 'add'} map {path} {key} {_escaped(value)}")
    for key in sorted(now.keys() - wanted.keys(), reverse=True):
        command(f"del map {path} {key}")


def _escaped(text: str) -> str:
    """Make a line of text one word of a command. HAProxy splits at blanks and `;`, and takes `<<` for more input."""
    return re.sub(r"[ \t;<\\]", r"\\\g<0>", text)


def _server(row: Mapping[str, str]) -> BackendServer:
    def total(*columns: str) -> int:
        return sum(int(row[column] or 0) for column in columns)

    answers = ResponseCounts(
        total("hrsp_2xx", "hrsp_3xx"), total("hrsp_4xx"), total("hrsp_5xx"), total("eresp", "srv_abrt")
    )
    return BackendServer(row["pxname"], row["status"], total("scur"), answers)
