"""The IOMMU must pass the cards through. Where it translates their DMA, models answer nonsense with no error."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.text import count

TRANSLATING = ("DMA", "DMA-FQ")  # A card in a group of the type `identity`, or in no group, is fine.


def check(survey: Survey) -> Iterator[tuple[str, str]]:
    if translated := [kind for kind in survey.cards.iommu.values() if kind in TRANSLATING]:
        edit = "add `iommu=pt` to GRUB_CMDLINE_LINUX in /etc/default/grub, run `update-grub` and "
        yield (
            f"the IOMMU translates the DMA of {count(len(translated), 'card')} for want of `iommu=pt`, "
            "which garbles a model's output",
            f"{'' if survey.machine.boots_with_passthrough else edit}reboot, or let a change of driver reboot it",
        )


def check_next_boot(survey: Survey) -> Iterator[tuple[str, str]]:
    """Yield the fault only if a reboot would not mend it, so that one reboot does for the driver and the IOMMU."""
    if not survey.machine.boots_with_passthrough:
        yield from check(survey)
