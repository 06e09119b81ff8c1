"""An engine's log: the journal for what runs, and kept copies for what has ended."""

from __future__ import annotations

from dataclasses import dataclass

from .. import paths, process, store
from ..host.replica_files import ReplicaFiles
from ..model.replica import Receipt
from ..rpc.calls import query

CURSOR = "-- cursor: "


@dataclass(frozen=True)
class LogPage:
    text: str
    cursor: str | None


@dataclass(frozen=True)
class EndedRun:
    ended: float
    log: str
    receipt: Receipt | None


@query
def page(name: str, lines: int, after: str | None) -> LogPage:
    """The engine's and the gate's lines together."""
    where = f"--after-cursor={after}" if after else f"--lines={lines}"
    units = (f"--unit={paths.engine_unit(name)}", f"--unit={paths.gate_unit(name)}")
    output = process.run("journalctl", "--quiet", "--output=short-iso", "--no-hostname", "--show-cursor", where, *units)
    text, found, cursor = output.rpartition(CURSOR)
    return LogPage(text, cursor.strip()) if found else LogPage(output, after)


@query
def previous(name: str) -> EndedRun | None:
    runs = ReplicaFiles(name).runs
    log = max(runs.glob("*.log"), default=None)
    if log is None:
        return None
    receipt = max(runs.glob(f"*-{log.stem.rpartition('-')[2]}.json"), default=None)
    return EndedRun(log.stat().st_mtime, log.read_text(), store.load(Receipt, receipt) if receipt else None)
