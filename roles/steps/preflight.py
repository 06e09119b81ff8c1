"""The `preflight` role: fails the hosts whose checks found a fault, and copies the agent to the others."""

from __future__ import annotations

from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.roles.step import on_each_host
from gaudi_fleet.run.agent import put_agent
from gaudi_fleet.run.state import Run


def _hosts(proposal: Proposal) -> set[str]:
    return {*proposal.workers, *proposal.plan.targets, *proposal.plan.failed_hosts}


@on_each_host("Check hosts", _hosts, in_rollback=True)
def check_host(run: Run, host: str) -> None:
    """The checks have already run, as part of the plan. This step only acts on their result."""
    if host in run.proposal.plan.failed_hosts:
        raise FleetError(problem for problem in run.proposal.plan.problems if problem.where == host)
    put_agent(run, host)
