"""Checks that a balancer has HAProxy, that its ports are free, and that HAProxy runs once it has been configured."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.paths import BALANCER_CONFIG, BALANCER_UNIT, EXPORTER_PORT
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    survey, balancer = facts.survey, facts.survey.balancer
    if balancer is None or balancer.version is None:
        yield Fault("HAProxy is not installed", "a deploy that includes this host installs it")
        return
    for port, service in facts.fleet.ports.items():
        if port in survey.listening and port not in balancer.ports:
            next_step = f"stop it, or give {service.name if service else 'the endpoint'} another `port`"
            yield Fault(f"another program listens on port {port}", next_step)


def check_running(facts: HostFacts) -> Iterator[Fault]:
    """Report a stopped HAProxy, and what would keep it from starting. A deploy simply tries to start it."""
    survey, balancer = facts.survey, facts.survey.balancer
    if balancer and balancer.loaded is None:
        if EXPORTER_PORT in survey.listening:
            yield Fault(f"another program listens on port {EXPORTER_PORT}, which is for HAProxy's metrics", "stop it")
        if str(BALANCER_CONFIG) in survey.files:
            yield Fault("HAProxy is not running", f"read `systemctl status {BALANCER_UNIT}`, then deploy again")


CHECKS = (
    Check("haproxy", Group.BALANCER, When.BEFORE_PLAN, check),
    Check("haproxy", Group.BALANCER, When.DOCTOR_ONLY, check_running),
)
