"""Warns of replicas whose recent time per token is much longer than that of their service's other replicas."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan import stragglers
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    here = (existing for existing in facts.observed.replicas if existing.host == facts.host)
    yield from (Fault(each.what, each.next_step, warning=True) for each in stragglers.among(facts.observed, here))


CHECKS = (Check("slow-replica", Group.GAUDI, When.DOCTOR_ONLY, check),)
