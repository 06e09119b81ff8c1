"""Reads which of the network links between a board's cards are down, and which keep going down."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping

from .. import process
from ..model.cards import OPERATIONAL
from ..model.doctor import is_retraining
from . import cards

EXTERNAL_PORTS = (8, 22, 23)  # These leave the board, and are down unless somebody has cabled them.
INTERNAL_PORTS = tuple(port for port in range(24) if port not in EXTERNAL_PORTS)


def read_down() -> Mapping[str, tuple[int, ...]]:
    """Return the internal ports that are down, by card address. A card in reset has no links, and is not asked."""
    from concurrent.futures import ThreadPoolExecutor

    addresses = [card.address for card in cards.read() if card.status == OPERATIONAL]
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(addresses, pool.map(_down_on, addresses), strict=True))


def read_retraining() -> tuple[str, ...]:
    """Return the addresses of the cards whose port 9 has kept going down since the driver was loaded."""
    return tuple(card.address for card in cards.read() if is_retraining(dict(_toggles(card.address))))


def _toggles(address: str) -> Iterator[tuple[int, int]]:
    """Yield each internal port with the count of its link's changes. InfiniBand numbers the ports from 1."""
    for device in (cards.PCI / "devices" / address).glob("infiniband/*"):
        for port in INTERNAL_PORTS:
            with contextlib.suppress(OSError, ValueError):  # A card in reset has no counters.
                yield port, int((device / f"ports/{port + 1}/hw_counters/pcs_link_toggles").read_text())


def parse_down(text: str) -> tuple[int, ...]:
    """Return the internal ports that lines such as `port 9: DOWN` name."""
    down = map(int, re.findall(r"(?i)\bport\W*(\d+)\W+DOWN\b", text))
    return tuple(port for port in down if port in INTERNAL_PORTS)


def _down_on(address: str) -> tuple[int, ...]:
    ports = ",".join(map(str, INTERNAL_PORTS))
    return parse_down(process.attempt("hl-smi", "-n", "link", "-i", address, "-P", ports, timeout=8).stdout)
