"""The driver can take a failed card off the PCI bus, after which the bus, the driver and hl-smi agree on seven."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.doctor.case import Fault, HostFacts

MODULES = range(8)
PCIE_GROUP = 4  # A host with PCIe cards may have been built with only one group of them.


def check(case: HostFacts) -> Iterator[Fault]:
    """Only warn, since the cards that are left can go on serving."""
    cards = case.survey.cards
    present, count = {card.module for card in cards.cards}, len(cards.on_bus)
    if None in present or len(present) != count:
        return  # The module ids are not all known, or `card-count` reports the difference.
    if count < len(MODULES) and (cards.on_baseboard or count > PCIE_GROUP):
        missing = ", ".join(str(module) for module in MODULES if module not in present)
        yield Fault(
            f"the bus has {count} of {len(MODULES)} cards, with none in module {missing}",
            "read the kernel log; a card that has left the bus returns only after the host is powered off and on",
            warning=True,
        )
