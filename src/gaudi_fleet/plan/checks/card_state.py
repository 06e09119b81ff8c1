"""Checks that every card is a Gaudi 2, and usable."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.cards import OPERATIONAL
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When

# A reset is no fault: a card resets whenever its process releases it, and a new engine waits for that to finish.
USABLE = (OPERATIONAL, "In reset", "In reset after device release", "In device creation")


def check(facts: HostFacts) -> Iterator[Fault]:
    cards = facts.survey.cards.cards
    if others := sorted({card.kind for card in cards if not card.kind.upper().startswith("GAUDI2")}):
        yield Fault(f"its cards are {', '.join(others)}, not Gaudi 2", "take it out of the group `gaudi`")
    for card in cards:
        if card.status not in USABLE:
            what = f"the card in module {card.module} ({card.address}) is `{card.status}`"
            yield Fault(what, "reset it or reboot the host, or hold the host")


CHECKS = (Check("card-state", Group.GAUDI, When.BEFORE_PLAN, check),)
