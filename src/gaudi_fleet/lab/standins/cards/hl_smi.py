"""Fakes Intel's `hl-smi` tool on simulated test hosts: its CSV queries, a card's link states, and its version."""

from __future__ import annotations

import getopt
import sys
import time
from collections.abc import Callable

from .readings import EXTERNAL_PORTS, PORTS, StandinCard, is_held, read_cards, read_driver_version, read_ports_down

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
LONG_OPTIONS = {"--query-aip": "-Q", "--format": "-f", "--nic": "-n", "--id": "-i", "--ports": "-P"}
DEFAULTS = {
    "-Q": "index,module_id,bus_id,name,driver_version,memory.used",
    "-f": "csv",
    "-P": ",".join(str(port) for port in PORTS if port not in EXTERNAL_PORTS),
}


def main() -> None:
    sys.exit(query(sys.argv[1:], "/sys", is_held))


def query(argv: list[str], sysfs: str, held: Callable[[StandinCard], bool]) -> int:
    try:
        given, stray = getopt.gnu_getopt(argv, "Q:f:vn:i:P:", [*(f"{name[2:]}=" for name in LONG_OPTIONS), "version"])
    except getopt.GetoptError as error:
        raise _usage_error(error.msg) from None
    options = DEFAULTS | {LONG_OPTIONS.get(name, name): value for name, value in given}
    if stray or options.get("-n", "link") != "link":
        raise _usage_error(f"unknown argument: {stray[0] if stray else options['-n']}")
    if "-v" in options or "--version" in options:
        print(VERSION)
        return 0
    cards, driver = read_cards(sysfs), read_driver_version(sysfs)
    if not cards or driver is None:
        print(NO_CARDS)
        return 1
    if "-n" in options:
        if (card := next((card for card in cards if card.address == options.get("-i")), None)) is None:
            raise _usage_error("-n needs the PCI address of a card after -i")
        down = read_ports_down(sysfs, card)
        for port in map(int, options["-P"].split(",")):
            print(f"port {port:2}:\t{'DOWN' if port in down else 'UP'}")
        return 0

    rows = [_readings(card, driver, held(card)) for card in cards]
    fields, style = options["-Q"].split(","), options["-f"].split(",")
    unknown = [field for field in fields if field not in rows[0]]
    if unknown := unknown + [word for word in style if word not in ("csv", "noheader", "nounits")]:
        raise _usage_error(f"unknown field or format: {', '.join(unknown)}")
    if "noheader" not in style:
        print(", ".join(f"{field} [{UNITS[field]}]" if field in UNITS else field for field in fields))
    units = {} if "nounits" in style else UNITS
    for row in rows:
        print(", ".join(f"{row[field]} {units.get(field, '')}".rstrip() for field in fields))
    return 0


def _usage_error(message: str) -> SystemExit:
    print(f"hl-smi: {message}", file=sys.stderr)
    return SystemExit(2)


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
