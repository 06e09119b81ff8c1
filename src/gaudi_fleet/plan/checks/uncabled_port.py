"""A card's external port 8 must not be up without a cable.

The driver then resets it about twice a minute, and with it the internal port 9, which joins module k to module k+4.
Collectives that cross that link stall for seconds, while every card reads `Operational`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.plan.model import Target

PORT = 8
HALF_A_BOARD = 4


def check(survey: Survey) -> Iterator[tuple[str, str]]:
    interfaces = (interface for card in survey.cards.cards for interface in card.interfaces)
    if names := sorted(each.name for each in interfaces if each.port == PORT and each.up and not each.carrier):
        yield (
            f"the cards' port {PORT} is up with no cable ({', '.join(names)}), which stalls replicas of eight cards",
            "make the interfaces of the driver habanalabs_en unmanaged, and run `ip link set NAME down` for each",
        )


def affects(targets: Iterable[Target]) -> bool:
    """Whether any of these spans both halves of a board. Smaller replicas are placed within one half."""
    return any(target.release.cards > HALF_A_BOARD for target in targets)
