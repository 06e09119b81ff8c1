"""Holds, which close gates and leave engines running."""

from __future__ import annotations

from functools import partial

from .. import paths, store
from ..host import replica_files
from ..host.drain import drain, report_streams
from ..host.replica_files import ReplicaFiles
from ..model.replica import Hold, Holds
from ..rpc.calls import change, job


@change
def put(holds: tuple[Hold, ...]) -> None:
    before = replica_files.holds()
    for files in replica_files.everyone():
        if any(hold.covers(files.name) for hold in before) and not any(hold.covers(files.name) for hold in holds):
            files.probe_again()  # first, so that the gate does not open in between
    store.save(paths.HOLDS, Holds(holds))


@job
def await_drained(name: str) -> int:
    """Returns how many streams are still open after the drain_timeout."""
    replica = ReplicaFiles(name).load()
    report = partial(report_streams, [paths.engine_port(replica.slot)], replica)
    report()
    return drain(replica, on_wait=report)
