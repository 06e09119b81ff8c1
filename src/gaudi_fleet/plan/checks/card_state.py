"""Every card must be a Gaudi 2, and usable."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.cards import OPERATIONAL
from gaudi_fleet.agent.model.survey import Survey

# A card resets whenever its process lets go of it, and an engine waits for that.
PASSING = (OPERATIONAL, "In reset", "In reset after device release", "In device creation")


def check(survey: Survey) -> Iterator[tuple[str, str]]:
    if others := sorted({card.kind for card in survey.cards.cards if not card.kind.upper().startswith("GAUDI2")}):
        yield f"its cards are {', '.join(others)}, not Gaudi 2", "take it out of the group `gaudi`"
    for card in survey.cards.cards:
        if card.status not in PASSING:
            what = f"the card in module {card.module} ({card.address}) is `{card.status}`"
            yield what, "reset it or reboot the host, or hold the host"
