"""The check of a shared store that a deploy makes before a download, made here whether or not one is due."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks import shared_store
from gaudi_fleet.plan.doctor.case import Fault, HostFacts
from gaudi_fleet.plan.weights import must_fetch


def check(case: HostFacts) -> Iterator[Fault]:
    """A read-only store that has all the weights is only a warning, since nothing fails until the next download."""
    lacks_weights = any(must_fetch(case.survey, target) for target in case.targets)
    harmless = not (lacks_weights or case.survey.weights_mount.writable)
    yield from (Fault(*fault, warning=harmless) for fault in shared_store.check(case.survey, case.fleet.weights))
