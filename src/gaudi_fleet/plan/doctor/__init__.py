"""The checks of `doctor`: those that a deploy makes, and those that would slow it or are no reason to stop it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.plan.checks import card_count, card_state, ports, runtime, verbs
from gaudi_fleet.plan.doctor import (
    disk,
    dkms,
    exposure,
    fragmentation,
    haproxy,
    hugepages,
    image,
    iommu,
    kernel_log,
    links,
    missing_card,
    modules,
    reach,
    replicas,
    shared_store,
    strangers,
)
from gaudi_fleet.plan.doctor.case import Fault, HostFacts

Check = Callable[[HostFacts], Iterable[Fault]]


def _of_a_deploy(check: Callable[[Survey], Iterable[tuple[str, str]]]) -> Check:
    return lambda case: (Fault(*fault) for fault in check(case.survey))


GAUDI: Mapping[str, Check] = {
    "card-count": _of_a_deploy(card_count.check),
    "card-state": _of_a_deploy(card_state.check),
    "missing-card": missing_card.check,
    "verbs": _of_a_deploy(verbs.check),
    "links": links.check,
    "strangers": strangers.check,
    "modules": modules.check,
    "dkms": dkms.check,
    "iommu": iommu.check,
    "kernel-log": kernel_log.check,
    "hugepages": hugepages.check,
    "fragmentation": fragmentation.check,
    "runtime": _of_a_deploy(runtime.check),
    "image": image.check,
    "disk": disk.check,
    "shared-store": shared_store.check,
    "ports": _of_a_deploy(ports.check_replicas),
    "replicas": replicas.check,
    "exposure": exposure.check,
}
BALANCER: Mapping[str, Check] = {
    "haproxy": haproxy.check,
    "reach": reach.check,
}


@dataclass(frozen=True)
class CheckResult:
    """A `Problem`, and the check that found it."""

    check: str
    where: str
    what: str
    next_step: str
    warning: bool = False


def complaints(case: HostFacts) -> Iterator[CheckResult]:
    """A held host is out on purpose, so nothing on it is worse than a warning."""
    topology, held = case.observed.topology, case.host in case.observed.held_hosts
    for checks, hosts, excused in ((GAUDI, topology.gaudi, held), (BALANCER, topology.balancers, False)):
        for name, check in checks.items() if case.host in hosts else ():
            for what, remedy, warning in dict.fromkeys(check(case)):
                yield CheckResult(name, case.host, what, remedy, warning or excused)
