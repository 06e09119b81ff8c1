"""The host must have the fleet file's floor of hugepages."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.doctor.case import Fault, HostFacts


def check(case: HostFacts) -> Iterator[Fault]:
    reserved, floor = case.examination.kernel.huge_mib, case.fleet.provision.hugepages
    if reserved is not None and reserved < 2 * floor:
        yield Fault(
            f"{reserved // 2} hugepages of 2 MiB are reserved, and `provision.hugepages` is {floor}",
            "a deploy reserves them; if memory is too fragmented for that, reboot",
            warning=True,
        )
