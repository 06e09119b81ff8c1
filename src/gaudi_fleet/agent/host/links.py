"""Reads which of the network links between a board's cards are down, with `hl-smi -n link`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .. import process
from ..model.cards import OPERATIONAL
from . import cards

EXTERNAL_PORTS = (8, 22, 23)  # These leave the board, and are down unless somebody has cabled them.
INTERNAL_PORTS = tuple(port for port in range(24) if port not in EXTERNAL_PORTS)


def read_down() -> Mapping[str, tuple[int, ...]]:
    """Return the internal ports that are down, by card address. A card in reset has no links, and is not asked."""
    from concurrent.futures import ThreadPoolExecutor

    addresses = [card.address for card in cards.read() if card.status == OPERATIONAL]
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(addresses, pool.map(_down_on, addresses), strict=True))


def parse_down(text: str) -> tuple[int, ...]:
    """Return the internal ports that lines such as `port 9: DOWN` name."""
    down = map(int, re.findall(r"(?i)\bport\W*(\d+)\W+DOWN\b", text))
    return tuple(port for port in down if port in INTERNAL_PORTS)


def _down_on(address: str) -> tuple[int, ...]:
    ports = ",".join(map(str, INTERNAL_PORTS))
    return parse_down(process.attempt("hl-smi", "-n", "link", "-i", address, "-P", ports, timeout=8).stdout)
