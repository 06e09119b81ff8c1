"""Stand-in for `hl-smi`: its CSV queries, the state of a card's links, and its version."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from .sysfs import EXTERNAL_PORTS, PORTS, StandinCard, read_cards, read_driver_version, read_ports_down

# The tool's version is not the driver's, on real hosts either.
VERSION = "Habanalabs hl-smi/hlml version hl-1.24.0-fw-62.6.2.0 (stand-in)"
NO_CARDS = "habanalabs driver is not loaded or no AIPs available, aborting..."
TOTAL_MIB, IDLE_MIB = 98304, 768
UNITS = {
    **dict.fromkeys(("memory.total", "memory.used", "memory.free"), "MiB"),
    "temperature.aip": "C",
    "utilization.aip": "%",
    "power.draw": "W",
}


def main() -> None:
    sys.exit(query(sys.argv[1:], Path("/sys"), is_held))


def query(argv: list[str], sysfs: Path, held: Callable[[StandinCard], bool]) -> int:
    parser = argparse.ArgumentParser(prog="hl-smi", description=__doc__)
    parser.add_argument("-Q", "--query-aip", default="index,module_id,bus_id,name,driver_version,memory.used")
    parser.add_argument("-f", "--format", default="csv")
    parser.add_argument("-v", "--version", action="store_true")
    parser.add_argument("-n", "--nic", choices=["link"])
    parser.add_argument("-i", "--id", help="a PCI address")
    parser.add_argument("-P", "--ports", default=",".join(str(port) for port in PORTS if port not in EXTERNAL_PORTS))
    options = parser.parse_args(argv)
    if options.version:
        print(VERSION)
        return 0
    cards, driver = read_cards(sysfs), read_driver_version(sysfs)
    if not cards or driver is None:
        print(NO_CARDS)
        return 1
    if options.nic:
        if (card := next((card for card in cards if card.address == options.id), None)) is None:
            parser.error("-n needs the PCI address of a card after -i")
        down = read_ports_down(sysfs, card)
        for port in map(int, options.ports.split(",")):
            print(f"port {port:2}:\t{'DOWN' if port in down else 'UP'}")
        return 0

    rows = [_readings(card, driver, held(card)) for card in cards]
    fields, style = options.query_aip.split(","), options.format.split(",")
    unknown = [field for field in fields if field not in rows[0]]
    if unknown := unknown + [word for word in style if word not in ("csv", "noheader", "nounits")]:
        parser.error(f"unknown field or format: {', '.join(unknown)}")
    if "noheader" not in style:
        print(", ".join(f"{field} [{UNITS[field]}]" if field in UNITS else field for field in fields))
    units = {} if "nounits" in style else UNITS
    for row in rows:
        print(", ".join(f"{row[field]} {units.get(field, '')}".rstrip() for field in fields))
    return 0


def is_held(card: StandinCard) -> bool:
    """Return whether a process has locked the card.

    This reads /proc/locks, because trying the lock could take it from an engine that is starting just then.
    """
    if not os.path.exists(card.nodes[0]):
        return False
    node = os.stat(card.nodes[0])
    return f"{os.major(node.st_dev):02x}:{os.minor(node.st_dev):02x}:{node.st_ino} " in Path("/proc/locks").read_text()


def _readings(card: StandinCard, driver: str, held: bool) -> dict[str, object]:
    used = TOTAL_MIB if held else IDLE_MIB
    return {
        "index": card.index,
        "module_id": card.module_id,
        "bus_id": card.address,
        "name": "HL-225",
        "driver_version": driver,
        "serial": f"STANDIN00{card.module_id}",
        "uuid": f"01P0-HL2080A0-15-STANDIN-00-00-0{card.module_id}",
        "timestamp": time.strftime("%a %b %d %H:%M:%S %Z %Y"),
        "memory.total": TOTAL_MIB,
        "memory.used": used,
        "memory.free": TOTAL_MIB - used,
        "temperature.aip": 30,
        "utilization.aip": 0,
        "power.draw": 90,
        "ecc.errors.uncorrected.volatile.total": 0,
        "ecc.errors.uncorrected.aggregate.total": 0,
    }
