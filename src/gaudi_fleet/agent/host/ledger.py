"""The fleet's shared record, of which every state host has a copy. The highest serial wins."""

from __future__ import annotations

from .. import paths, store
from ..model.ledger import Ledger
from ..rpc.calls import change, query


@query
def read() -> Ledger | None:
    """A damaged copy counts as none: the hosts are the truth, and the next run writes it anew."""
    try:
        return store.load(Ledger, paths.LEDGER)
    except store.DamagedState:
        return None


@change
def write(ledger: Ledger) -> None:
    if paths.LEDGER.exists() and read() is None:
        paths.LEDGER.replace(paths.LEDGER.with_suffix(".damaged"))
    store.save(paths.LEDGER, ledger)
