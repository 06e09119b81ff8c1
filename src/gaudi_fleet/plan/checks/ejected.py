"""Reports the replicas that a balancer has ejected, because they fail requests that their siblings do not."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.traffic import Route
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When
from gaudi_fleet.plan.verdict import ejection


def check(facts: HostFacts) -> Iterator[Fault]:
    for existing in facts.observed.replicas:
        if existing.gate_open and existing.routes.get(facts.host) is Route.EJECTED:
            problem = ejection(facts.observed, facts.host, existing)
            yield Fault(problem.what, problem.next_step)


CHECKS = (Check("ejected", Group.BALANCER, When.DOCTOR_ONLY, check),)
