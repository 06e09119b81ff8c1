"""A balancer must have HAProxy, its ports, and once deployed to, a HAProxy that runs."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.paths import BALANCER_CONFIG, BALANCER_UNIT, EXPORTER_PORT
from gaudi_fleet.plan.checks.ports import check_balancer
from gaudi_fleet.plan.doctor.case import Fault, HostFacts


def check(case: HostFacts) -> Iterator[Fault]:
    survey, balancer = case.survey, case.survey.balancer
    yield from (Fault(*fault) for fault in check_balancer(survey, case.fleet))
    if balancer and balancer.loaded is None:
        if EXPORTER_PORT in survey.listening:
            yield Fault(f"another program listens on port {EXPORTER_PORT}, which is for HAProxy's metrics", "stop it")
        if str(BALANCER_CONFIG) in survey.files:
            yield Fault("HAProxy is not running", f"read `systemctl status {BALANCER_UNIT}`, then deploy again")
