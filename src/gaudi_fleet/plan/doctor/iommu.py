"""The deploy's check of the IOMMU, with the options that the kernel was booted with."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks import iommu
from gaudi_fleet.plan.doctor.case import Fault, HostFacts


def check(case: HostFacts) -> Iterator[Fault]:
    options = " ".join(case.examination.kernel.options)
    for what, remedy in iommu.check(case.survey):
        yield Fault(what, f"{remedy} (it was booted with `{options}`)" if options else remedy)
