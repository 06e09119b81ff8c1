"""Removes retired replicas from the balancers, and writes the ledger."""

from __future__ import annotations

from gaudi_fleet.roles.adapter import once
from gaudi_fleet.run.finish import tidy
from gaudi_fleet.run.state import Run


@once("Tidy the balancers and write the ledger", lambda run: run.proposal.hosts)
def finish(run: Run) -> None:
    tidy(run)
