"""Reads an engine's log: from the journal while it runs, and from a saved copy after it has ended."""

from __future__ import annotations

from dataclasses import dataclass

from .. import paths, process, store
from ..host.replica_files import ReplicaFiles
from ..model.replica import Receipt
from ..rpc.calls import query

CURSOR = "-- cursor: "


@dataclass(frozen=True)
class LogPage:
    """Some lines of the journal, and the cursor from which to read the next ones."""

    text: str
    cursor: str | None


@dataclass(frozen=True)
class EndedRun:
    """The saved log of an engine that has ended, with the stored results of its last probes."""

    ended: float
    log: str
    receipt: Receipt | None


@query
def page(name: str, lines: int, after: str | None) -> LogPage:
    """Return the engine's and the gate's lines together: the last `lines`, or all after the cursor `after`."""
    where = f"--after-cursor={after}" if after else f"--lines={lines}"
    units = (f"--unit={paths.engine_unit(name)}", f"--unit={paths.gate_unit(name)}")
    output = process.run("journalctl", "--quiet", "--output=short-iso", "--no-hostname", "--show-cursor", where, *units)
    text, found, cursor = output.rpartition(CURSOR)
    return LogPage(text, cursor.strip()) if found else LogPage(output, after)


@query
def previous(name: str) -> EndedRun | None:
    """Return the saved log of the replica's last engine that has ended, if there is one."""
    runs = ReplicaFiles(name).runs
    log = max(runs.glob("*.log"), default=None)
    if log is None:
        return None
    receipt = max(runs.glob(f"*-{log.stem.rpartition('-')[2]}.json"), default=None)
    return EndedRun(
        log.stat().st_mtime, log.read_text(errors="replace"), store.find(Receipt, receipt) if receipt else None
    )
