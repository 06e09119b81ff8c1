"""Checks that the IOMMU passes the cards through. Where it translates their DMA, models silently answer nonsense."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.text import count
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When

TRANSLATING = ("DMA", "DMA-FQ")  # A card in a group of the type `identity`, or in no group, is fine.


def check(facts: HostFacts) -> Iterator[Fault]:
    survey, options = facts.survey, " ".join(facts.examination.kernel.options)
    if translated := [kind for kind in survey.cards.iommu.values() if kind in TRANSLATING]:
        edit = "add `iommu=pt` to GRUB_CMDLINE_LINUX in /etc/default/grub, run `update-grub` and "
        reboot = "reboot, or let a change of driver reboot it"
        booted = f" (it was booted with `{options}`)" if options else ""
        yield Fault(
            f"the IOMMU translates the DMA of {count(len(translated), 'card')} because `iommu=pt` is not set, "
            "which garbles a model's output",
            f"{'' if survey.machine.boots_with_passthrough else edit}{reboot}{booted}",
        )


def faults_after_reboot(facts: HostFacts) -> Iterator[Fault]:
    """Yield the fault only if a reboot would not fix it, so that one reboot can serve both the driver and the IOMMU."""
    if not facts.survey.machine.boots_with_passthrough:
        yield from check(facts)


CHECKS = (Check("iommu", Group.GAUDI, When.BEFORE_NEW_ENGINE, check),)
