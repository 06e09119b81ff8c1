"""Reads the fake Gaudi cards' sysfs files, for the fakes of `hl-smi` and of the container runtime.

One of those programs starts whenever a host's facts are gathered or a container starts, so this module imports little.
"""

from __future__ import annotations

import os

PORTS = range(24)
EXTERNAL_PORTS = (8, 22, 23)  # These have network interfaces. The other ports join the cards of one board.
# A real card's firmware knows which links are down. A fake card lists their ports in this file of its PCI folder.
PORTS_DOWN = "standin_ports_down"


class StandinCard:
    def __init__(self, sys: str, index: int) -> None:
        device = f"{sys}/class/accel/accel{index}/device"
        self.index, self.module_id, self.address = index, _read(f"{device}/module_id"), _read(f"{device}/pci_addr")
        self.nodes = f"/dev/accel/accel{index}", f"/dev/accel/accel_controlD{index}"


def read_cards(sys: str) -> list[StandinCard]:
    """Return the cards that are bound to the driver, in the order of the bus."""
    folder = f"{sys}/class/accel"
    numbers = [name.removeprefix("accel") for name in os.listdir(folder)] if os.path.isdir(folder) else []
    present = [number for number in numbers if number.isdigit() and os.path.exists(f"{folder}/accel{number}/device")]
    cards = [StandinCard(sys, int(number)) for number in present]
    bound = [card for card in cards if os.path.exists(f"{sys}/bus/pci/drivers/habanalabs/{card.address}")]
    return sorted(bound, key=lambda card: card.address)


def read_driver_version(sys: str) -> str | None:
    path = f"{sys}/module/habanalabs/version"
    return _read(path) if os.path.exists(path) else None


def read_ports_down(sys: str, card: StandinCard) -> set[int]:
    return set(map(int, _read(f"{sys}/bus/pci/devices/{card.address}/{PORTS_DOWN}").split()))


def is_held(card: StandinCard) -> bool:
    """Return whether a process has locked the card.

    This reads /proc/locks, because trying the lock could take it from an engine that is starting just then.
    """
    if not os.path.exists(card.nodes[0]):
        return False
    node = os.stat(card.nodes[0])
    return f"{os.major(node.st_dev):02x}:{os.minor(node.st_dev):02x}:{node.st_ino} " in _read("/proc/locks")


def _read(path: str) -> str:
    with open(path) as file:
        return file.read().strip()
