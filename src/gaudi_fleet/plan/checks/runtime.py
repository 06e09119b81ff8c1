"""Checks that Docker runs as a system service, and has the `habana` runtime."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.survey import RUNTIME_PACKAGE
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    machine, docker = facts.survey.machine, facts.survey.docker
    if machine.docker_is_snap or docker.root.startswith("/var/snap/"):
        yield Fault(
            "its Docker is the snap, which has no docker.service and does not read /etc/docker/daemon.json",
            "run `snap remove docker`, which deletes its images and containers; a deploy then installs docker.io",
        )
    elif machine.daemon_json_error and "habana" not in docker.runtimes:
        yield Fault(machine.daemon_json_error, "fix it by hand, and deploy again")
    elif docker.error:
        next_step = "a deploy installs and starts it" if machine.docker_stopped else "read `journalctl -u docker`"
        yield Fault(f"Docker does not answer: {docker.error}", next_step)
    elif "habana" not in docker.runtimes:
        yield Fault("the running Docker has no `habana` runtime", "a deploy adds it to daemon.json, with no restart")
    elif RUNTIME_PACKAGE in machine.missing:
        yield Fault(f"{RUNTIME_PACKAGE} is not installed", "a deploy installs it, at the loaded driver's release")


CHECKS = (Check("runtime", Group.GAUDI, When.BEFORE_PLAN, check),)
