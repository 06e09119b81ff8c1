"""The links between a board's cards must be up, and stay up."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks import uncabled_port
from gaudi_fleet.plan.doctor.case import Fault, HostFacts


def check(case: HostFacts) -> Iterator[Fault]:
    for what, remedy in uncabled_port.check(case.survey):
        yield Fault(what, remedy, warning=not uncabled_port.affects(case.targets))
    if not case.survey.cards.on_baseboard:
        return  # PCIe cards are wired in other ways, and leave some internal ports unused.
    for card in case.survey.cards.cards:
        if down := case.examination.ports_down.get(card.address):
            yield Fault(
                f"the card in module {card.module} ({card.address}) has internal ports down: "
                f"{', '.join(map(str, down))}",
                f"if `hl-smi -n link -i {card.address}` still shows that after a reboot, hold the host for repair",
            )
