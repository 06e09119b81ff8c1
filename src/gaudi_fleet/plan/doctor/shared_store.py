"""The check of a shared store that a deploy makes before a download, made here whether or not one is due."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks import shared_store
from gaudi_fleet.plan.doctor.case import Case, Fault


def check(case: Case) -> Iterator[Fault]:
    yield from (Fault(*fault) for fault in shared_store.check(case.survey, case.fleet.weights))
