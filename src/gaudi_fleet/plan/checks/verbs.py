"""Checks that every card has its InfiniBand verbs device, without which Intel's collectives do not start."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.cards import OPERATIONAL
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    cards = facts.survey.cards.cards
    if lacking := sorted(card.address for card in cards if card.status == OPERATIONAL and not card.verbs):
        yield Fault(
            f"these cards have no InfiniBand verbs device: {', '.join(lacking)}",
            "run `modprobe -a ib_uverbs habanalabs_ib`, and read the kernel log if that does not help",
        )


CHECKS = (Check("verbs", Group.GAUDI, When.BEFORE_NEW_ENGINE, check),)
