"""Checks that no other program has taken a replica's port. New replicas are given free ports, so they need no check."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.paths import engine_port
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    for status in facts.survey.replicas:
        port = engine_port(status.replica.slot)
        if status.phase in (Phase.STOPPED, Phase.WAITING) and port in facts.survey.listening:
            yield Fault(
                f"another program listens on port {port}, which is {status.replica.name}'s",
                f"see `ss -ltnp sport = {port}`",
            )


CHECKS = (Check("ports", Group.GAUDI, When.BEFORE_PLAN, check),)
