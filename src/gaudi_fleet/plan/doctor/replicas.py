"""Replicas that are out, and not on their way in."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.plan.doctor.case import Fault, HostFacts

BROKEN = (Phase.FAILED, Phase.STALLED, Phase.EXITED, Phase.UNREACHABLE)


def check(case: HostFacts) -> Iterator[Fault]:
    inventory = case.observed.topology.name
    for status in case.survey.replicas:
        name, phase = status.replica.name, status.phase
        logs = f"gaudi-fleet logs {inventory} {name}"
        if phase is Phase.STOPPED:
            yield Fault(f"{name} is stopped", f"`pyinfra {inventory} deploy.py` starts it")
        elif status.exits > 1 and phase in (Phase.WAITING, Phase.STARTING, Phase.EXITED):
            yield Fault(f"{name} exited {status.exits} times in a row: {status.cause}", f"read `{logs} --previous`")
        elif phase in BROKEN:
            yield Fault(f"{name} is {phase.value}: {' | '.join(status.detail.splitlines())}", f"read `{logs}`")
