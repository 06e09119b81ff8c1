"""Fails the hosts whose checks found a fault, and puts the agent on the others."""

from __future__ import annotations

from gaudi_fleet.errors import FleetError
from gaudi_fleet.roles.adapter import on_each_host
from gaudi_fleet.run.agent import put_agent
from gaudi_fleet.run.state import Run


@on_each_host("Check hosts", lambda run: run.proposal.workers | run.proposal.plan.failed_hosts)
def preflight(run: Run, host: str) -> None:
    """The checks themselves are part of the plan, which has listed what they found."""
    if host in run.proposal.plan.failed_hosts:
        raise FleetError(problem for problem in run.proposal.plan.problems if problem.where == host)
    put_agent(run, host)
