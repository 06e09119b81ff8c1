"""The `finish` role: removes retired replicas from HAProxy, and writes the run to the ledger (deployment record)."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.roles.step import once
from gaudi_fleet.run.finish import tidy
from gaudi_fleet.run.state import Run


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    if host in proposal.ledgers:
        yield "write the ledger"


@once("Tidy the balancers and write the ledger", lambda proposal: proposal.hosts, _describe)
def finish_run(run: Run) -> None:
    tidy(run)
