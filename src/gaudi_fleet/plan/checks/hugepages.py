"""Checks that the host has at least the hugepages that the fleet file's `provision.hugepages` asks for."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    reserved, floor = facts.examination.kernel.huge_mib, facts.fleet.provision.hugepages
    if reserved is not None and reserved < 2 * floor:
        yield Fault(
            f"{reserved // 2} hugepages of 2 MiB are reserved, and `provision.hugepages` is {floor}",
            "a deploy reserves them; if memory is too fragmented for that, reboot",
            warning=True,
        )


CHECKS = (Check("hugepages", Group.GAUDI, When.DOCTOR_ONLY, check),)
