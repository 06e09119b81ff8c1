"""Checks that a board has all eight cards.

The driver can take a failed card off the PCI bus. The bus, the driver and hl-smi then agree on seven, which passes
`card-count`.
"""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When

MODULES = range(8)
PCIE_GROUP = 4  # A host with PCIe cards may have been built with only one group of them.


def check(facts: HostFacts) -> Iterator[Fault]:
    """Only warn, since the cards that are left can go on serving."""
    cards = facts.survey.cards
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


CHECKS = (Check("missing-card", Group.GAUDI, When.DOCTOR_ONLY, check),)
