"""Reads and writes this host's copy of the ledger, the fleet's deployment record.

The ledger lists the replicas, the holds (hosts and replicas that are kept out of traffic) and past runs.
"""

from __future__ import annotations

from .. import paths, store
from ..model.ledger import Ledger, upgraded
from ..rpc.calls import change, query


@query
def read() -> Ledger | None:
    """Return the copy, or None if it is missing or damaged.

    Each host keeps the records of its own replicas, so the next run can rebuild it.
    """
    copy = store.find(Ledger, paths.LEDGER)
    return copy and upgraded(copy)


@change
def write(ledger: Ledger) -> None:
    """Replace the copy. A damaged one is kept beside it."""
    if paths.LEDGER.exists() and read() is None:
        set_aside()
    store.save(paths.LEDGER, ledger)


def set_aside() -> None:
    paths.LEDGER.replace(paths.LEDGER_DAMAGED)


@change
def remove() -> None:
    """Delete the temporary copy that this host kept while a host that normally stores the ledger was unreachable."""
    paths.LEDGER.unlink(missing_ok=True)
