"""Checks that no driver change from an earlier run is still in progress, since it ends with a reboot."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent import paths
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    for job in facts.survey.jobs:
        if job.name == paths.DRIVER_JOB:
            yield Fault(
                f"it is changing its driver ({job.phase}), and will reboot by itself", "deploy again when it is back"
            )


# This is no fault of the host, so `doctor` lists it among the other things that would stop a deploy.
CHECKS = (Check("deploy", Group.GAUDI, When.BEFORE_PLAN, check),)
