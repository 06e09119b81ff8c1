"""Intel's installer reserves hugepages, and a host that was set up without it has none."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.doctor.case import Case, Fault

FLOOR = 15000  # of 2 MiB: the lowest count that Intel publishes for eight cards


def check(case: Case) -> Iterator[Fault]:
    reserved = case.examination.kernel.huge_mib
    if reserved is not None and reserved < 2 * FLOOR:
        yield Fault(
            f"{reserved // 2} hugepages of 2 MiB are reserved, and {FLOOR} are wanted",
            f"set vm.nr_hugepages = {FLOOR} in /etc/sysctl.d; if memory is too fragmented for that, reboot",
            warning=True,
        )
