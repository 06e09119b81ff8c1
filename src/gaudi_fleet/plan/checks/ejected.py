"""Reports the replicas that a load balancer has ejected from its pool for failing requests that others do not."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.traffic import Route
from gaudi_fleet.plan.availability import ejection
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    for existing in facts.observed.replicas:
        if existing.gate_open and existing.routes.get(facts.host) is Route.EJECTED:
            problem = ejection(facts.observed, facts.host, existing)
            yield Fault(problem.what, problem.next_step)


CHECKS = (Check("ejected", Group.BALANCER, When.DOCTOR_ONLY, check),)
