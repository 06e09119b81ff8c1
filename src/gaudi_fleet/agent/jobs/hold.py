"""Applies holds. A hold closes a replica's gate, and leaves its engine running."""

from __future__ import annotations

from functools import partial

from .. import paths, store
from ..host import replica_files
from ..host.drain import drain, report_streams
from ..host.replica_files import ReplicaFiles
from ..model.replica import Holds
from ..rpc.calls import change, job


@change
def put(wanted: Holds) -> None:
    """Replace this host's holds. A replica whose hold ends must pass its probes again."""
    before, holds = replica_files.holds(), wanted.holds
    for files in replica_files.all_replicas():
        if any(hold.covers(files.name) for hold in before) and not any(hold.covers(files.name) for hold in holds):
            files.probe_again()  # This comes before the save, so that the gate cannot open in between.
    store.save(paths.HOLDS, wanted)


@job
def await_drained(name: str) -> int:
    """Wait until a held replica has no requests, and return how many streams are still open at the drain_timeout."""
    replica = ReplicaFiles(name).load()
    report = partial(report_streams, [paths.engine_port(replica.slot)], replica)
    report()
    return drain(replica, on_wait=report)
