"""Tells the balancers about new replicas before the rollout starts them."""

from __future__ import annotations

from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.roles.adapter import once
from gaudi_fleet.run.balancers import configure
from gaudi_fleet.run.state import Run


@once("Configure the balancers", lambda run: run.proposal.balancers)
def balancer(run: Run) -> None:
    plan = run.proposal.plan
    behind = configure(run, [step for step in plan.steps if step.host not in run.failed])
    if behind and any(map(plan.retires, plan.steps)):
        what = "may be serving with an old configuration, and would lose its replicas in this rollout"
        raise FleetError(Problem(host, what, "no replica was touched; deploy again") for host in behind)
