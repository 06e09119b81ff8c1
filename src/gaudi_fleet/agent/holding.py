"""Holds, which close gates and leave engines running."""

from __future__ import annotations

from . import jobs, lock, paths, replicas, store
from .drain import drain
from .model import Hold, Holds
from .replicas import ReplicaFiles


@lock.required
def put(holds: tuple[Hold, ...]) -> None:
    before = replicas.holds()
    for files in replicas.everyone():
        if any(hold.covers(files.name) for hold in before) and not any(hold.covers(files.name) for hold in holds):
            files.probe_again()  # first, so that the gate does not open in between
    store.save(paths.HOLDS, Holds(holds))


def await_drained(name: str) -> int:
    """Returns how many streams are still open after the drain_timeout."""
    jobs.report("draining")
    return drain(ReplicaFiles(name).load())
