"""Reports replicas that are out of service and will not come back by themselves."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When

BROKEN = (Phase.FAILED, Phase.STALLED, Phase.EXITED, Phase.UNREACHABLE)


def check(facts: HostFacts) -> Iterator[Fault]:
    inventory = facts.observed.topology.name
    for status in facts.survey.replicas:
        name, phase = status.replica.name, status.phase
        logs = f"gaudi-fleet logs {inventory} {name}"
        if phase is Phase.STOPPED:
            yield Fault(f"{name} is stopped", f"`pyinfra {inventory} deploy.py` starts it")
        elif status.exits > 1 and phase in (Phase.WAITING, Phase.STARTING, Phase.EXITED):
            yield Fault(f"{name} exited {status.exits} times in a row: {status.cause}", f"read `{logs} --previous`")
        elif phase in BROKEN:
            yield Fault(f"{name} is {phase.value}: {' | '.join(status.detail.splitlines())}", f"read `{logs}`")


CHECKS = (Check("replicas", Group.GAUDI, When.DOCTOR_ONLY, check),)
