"""Checks that the PCI bus, the driver and hl-smi count the same cards."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    cards = facts.survey.cards
    if not cards.on_bus:
        yield Fault("no Gaudi card is on the PCI bus", "power the host off and on, or take it out of the group `gaudi`")
    elif not cards.driver:
        yield Fault("Intel's habanalabs driver is not loaded", "check `dkms status`, or set `provision.drivers`")
    elif lost := sorted(set(cards.on_bus) - set(cards.in_driver)):
        yield Fault(
            f"the bus has {len(cards.on_bus)} cards and the driver {len(cards.in_driver)}, without {', '.join(lost)}",
            "read the kernel log for them",
        )
    if cards.smi_error:
        yield Fault(f"hl-smi fails: {cards.smi_error}", "check the driver and habanalabs-firmware-tools")
    elif len(cards.smi) != len(cards.in_driver):
        unlisted = ", ".join(sorted(set(cards.in_driver) - {row.address for row in cards.smi}))
        yield Fault(
            f"the driver has {len(cards.in_driver)} cards and hl-smi {len(cards.smi)}, without {unlisted or 'any'}",
            "read the kernel log for them",
        )


CHECKS = (Check("card-count", Group.GAUDI, When.BEFORE_PLAN, check),)
