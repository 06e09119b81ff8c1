"""Room to work in, for the graph caches, and for the weights of each service that may come here."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks import disk
from gaudi_fleet.plan.doctor.case import Fault, HostFacts


def check(case: HostFacts) -> Iterator[Fault]:
    """Only a warning for a service that has its replicas elsewhere: the deploy says if it needs this host."""
    store = case.fleet.weights.path
    full = set(disk.check(case.survey, (), store))
    yield from (Fault(*fault) for fault in sorted(full))
    yield from (Fault(*fault, warning=True) for fault in disk.check_graph_limits(case.survey, (), store))
    for target in case.targets:
        for what, remedy in sorted(set(disk.check(case.survey, [target], store)) - full):
            prune = f"`gaudi-fleet prune {case.observed.topology.name}`"
            yield Fault(f"{what} for the weights of {target.service.name}", f"{remedy}, as with {prune}", warning=True)
