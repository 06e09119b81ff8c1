"""The `balancer` role: tells HAProxy about new replicas before the rollout starts them."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.roles.step import once
from gaudi_fleet.run import ledger
from gaudi_fleet.run.balancers import configure
from gaudi_fleet.run.state import Run


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    if host in proposal.balancers:
        yield "reload HAProxy"


@once("Configure the balancers", lambda proposal: proposal.balancers, _describe, in_rollback=True)
def configure_balancers(run: Run) -> None:
    """Update every balancer, and abort if one that stays outdated would lose the replicas that the rollout moves."""
    plan = run.proposal.plan
    outdated = configure(run, [step for step in plan.steps if step.host not in run.failed])
    # Write the ledger before the rollout, because this process may die before that ends.
    if ledger.note_applied(run) and plan.steps:
        ledger.write(run, "unfinished", plan.steps)
    if outdated and any(map(plan.retires, plan.steps)):
        what = "may be serving with an old configuration, and would lose its replicas in this rollout"
        raise FleetError(Problem(host, what, "no replica was touched; deploy again") for host in outdated)
