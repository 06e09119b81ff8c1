"""Every card must have its InfiniBand verbs device, without which Intel's collectives do not start."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.cards import OPERATIONAL
from gaudi_fleet.agent.model.survey import Survey


def check(survey: Survey) -> Iterator[tuple[str, str]]:
    if lacking := sorted(card.address for card in survey.cards.cards if card.status == OPERATIONAL and not card.verbs):
        yield (
            f"these cards have no InfiniBand verbs device: {', '.join(lacking)}",
            "run `modprobe -a ib_uverbs habanalabs_ib`, and read the kernel log if that does not help",
        )
