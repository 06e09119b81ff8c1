"""Reads and writes this host's copy of the ledger."""

from __future__ import annotations

from .. import paths, store
from ..model.ledger import Ledger
from ..rpc.calls import change, query


@query
def read() -> Ledger | None:
    """Return the copy, or None if it is missing or damaged.

    The hosts are the truth, so the next run can write it again.
    """
    try:
        return store.load(Ledger, paths.LEDGER)
    except store.DamagedState:
        return None


@change
def write(ledger: Ledger) -> None:
    """Replace the copy. A damaged one is kept beside it."""
    if paths.LEDGER.exists() and read() is None:
        paths.LEDGER.replace(paths.LEDGER.with_suffix(".damaged"))
    store.save(paths.LEDGER, ledger)
