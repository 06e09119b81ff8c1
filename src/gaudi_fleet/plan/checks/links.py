"""Checks that the links between a board's cards are up, and will stay up.

If a card's external port 8 is up without a cable, the driver resets it about twice a minute, and with it the internal
port 9, which joins module k to module k+4. Collectives that cross that link then stall for seconds, while every card
reads `Operational`. On some hosts port 9 also retrains by itself under load, with the same effect.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When
from gaudi_fleet.plan.model import Target

EXTERNAL_PORT = 8
HALF_A_BOARD = 4


def check(facts: HostFacts) -> Iterator[Fault]:
    """Keep a new engine that spans the whole board off a host whose port 8 has no cable."""
    if _any_spans_board(facts.new_engines):
        yield from _uncabled_ports(facts)


def check_all_ports(facts: HostFacts) -> Iterator[Fault]:
    """Report an uncabled port 8, a port 9 that retrains, and internal ports that are down, whatever is planned."""
    # An uncabled port 8 resets port 9, so it is the one to repair first.
    stalls = list(_uncabled_ports(facts)) or _retraining_ports(facts)
    yield from (replace(fault, warning=not _any_spans_board(facts.candidates)) for fault in stalls)
    if not facts.survey.cards.on_baseboard:
        return  # PCIe cards are wired in other ways, and leave some internal ports unused.
    for card in facts.survey.cards.cards:
        if down := facts.examination.ports_down.get(card.address):
            yield Fault(
                f"the card in module {card.module} ({card.address}) has internal ports down: "
                f"{', '.join(map(str, down))}",
                f"if `hl-smi -n link -i {card.address}` still shows that after a reboot, hold the host for repair",
            )


def _uncabled_ports(facts: HostFacts) -> Iterator[Fault]:
    interfaces = (interface for card in facts.survey.cards.cards for interface in card.interfaces)
    if names := sorted(each.name for each in interfaces if each.port == EXTERNAL_PORT and each.up and not each.carrier):
        yield Fault(
            f"the cards' port {EXTERNAL_PORT} is up with no cable ({', '.join(names)}), "
            "which stalls replicas of eight cards",
            "make the interfaces of the driver habanalabs_en unmanaged, and run `ip link set NAME down` for each",
        )


def _retraining_ports(facts: HostFacts) -> Iterator[Fault]:
    cards = (card for card in facts.survey.cards.cards if card.address in facts.examination.retraining)
    if modules := sorted(str(card.module) for card in cards):
        yield Fault(
            f"the internal port 9 keeps retraining (modules {', '.join(modules)}), "
            "and each time replicas of eight cards pause for 10 to 20 s",
            "hold the host, and reload habanalabs_cn and habanalabs with nic_auto_neg_mask=0xFFFDFF, "
            "now and after each boot",
        )


def _any_spans_board(targets: Iterable[Target]) -> bool:
    """Whether any of these targets uses both halves of a board. Smaller replicas are placed within one half."""
    return any(target.release.cards > HALF_A_BOARD for target in targets)


CHECKS = (
    Check("links", Group.GAUDI, When.BEFORE_STAGING, check),
    Check("links", Group.GAUDI, When.DOCTOR_ONLY, check_all_ports),
)
