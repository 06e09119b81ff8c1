"""Reads the Gaudi cards from the PCI bus, from the driver and from hl-smi, so that the three can be compared."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .. import process, text
from ..model.cards import OPERATIONAL, Card, HostCards, Interface, SmiRow
from ..rpc.calls import query

HABANA = "0x1da3"
PCI = Path("/sys/bus/pci")
ACCEL = Path("/sys/class/accel")
MODULE_VERSION = Path("/sys/module/habanalabs/version")
IFF_UP = 0x1


@query(timeout_factor=4)
def survey() -> HostCards:
    smi = process.attempt(
        "hl-smi", "-Q", "index,module_id,bus_id,name,driver_version,memory.used", "-f", "csv", timeout=20
    )
    on_bus = sorted(device for device in PCI.glob("devices/*") if _read(device / "vendor") == HABANA)
    return HostCards(
        on_bus=tuple(device.name for device in on_bus),
        in_driver=tuple(sorted(device.name for device in PCI.glob("drivers/habanalabs/*:*"))),
        cards=tuple(read()),
        smi=() if smi.returncode else parse_smi(smi.stdout),
        smi_error=(text.last_lines(smi.stdout + smi.stderr) or "no output") if smi.returncode else "",
        driver=loaded_driver(),
        iommu={device.name: kind for device in on_bus if (kind := _read(device / "iommu_group/type"))},
    )


def sensors() -> tuple[SmiRow, ...]:
    """Return each card's memory and temperature, or nothing if hl-smi fails or is slow."""
    smi = process.attempt("hl-smi", "-Q", "module_id,memory.used,memory.total,temperature.aip", "-f", "csv", timeout=4)
    return () if smi.returncode else parse_smi(smi.stdout)


@query
def loaded_driver() -> str:
    """Return the version of the loaded kernel module, or "" if none is loaded."""
    return _read(MODULE_VERSION)


def read() -> list[Card]:
    """Return the cards that the driver has, from sysfs."""
    cards = []
    for device in ACCEL.glob("accel[0-9]*/device"):
        if address := _read(device / "pci_addr"):  # Other vendors' accelerators have no such file.
            on_bus = PCI / "devices" / address
            cards.append(
                Card(
                    index=int(device.parent.name.removeprefix("accel")),
                    module=_number(_read(device / "module_id")),
                    address=address,
                    kind=_read(device / "device_type"),
                    status=_read(device / "status"),
                    node=_number(_read(on_bus / "numa_node")),
                    cpus=_read(on_bus / "local_cpulist"),
                    verbs=any(on_bus.glob("infiniband_verbs/*")),
                    interfaces=tuple(_interfaces(on_bus)),
                )
            )
    return sorted(cards, key=lambda card: card.index)


def parse_smi(text: str) -> tuple[SmiRow, ...]:
    """Parse the output of `hl-smi -Q ... -f csv`, whose headings carry units and whose rows come in no order."""
    lines = [[cell.strip() for cell in line] for line in csv.reader(text.splitlines()) if line]
    names = [heading.partition(" ")[0] for heading in lines[0]] if lines else []
    rows = ({name: cell for name, cell in zip(names, line, strict=False) if cell != "N/A"} for line in lines[1:])
    return tuple(
        SmiRow(
            index=_number(row.get("index", "")),
            module=_number(row.get("module_id", "")),
            address=row.get("bus_id"),
            name=row.get("name"),
            driver=row.get("driver_version"),
            used_mib=_number(row.get("memory.used", "")),
            total_mib=_number(row.get("memory.total", "")),
            celsius=_number(row.get("temperature.aip", "")),
        )
        for row in rows
    )


def not_ready(cards: Iterable[Card], modules: Iterable[int]) -> str:
    """Say why these modules cannot be used yet, or return "" if they can."""
    status = {card.module: card.status for card in cards}
    waiting = [module for module in modules if status.get(module) != OPERATIONAL]
    return ", ".join(f"module {module} is {status.get(module) or 'missing'}" for module in waiting)


def without_verbs(cards: Iterable[Card], modules: Iterable[int]) -> str:
    """Say which of these modules have no verbs device yet, or return "" if all have one."""
    lacking = {card.module for card in cards if not card.verbs}
    return ", ".join(f"module {module} has no InfiniBand verbs device" for module in modules if module in lacking)


def _interfaces(device: Path) -> Iterator[Interface]:
    for folder in sorted(device.glob("net/*")):
        up = bool(int(_read(folder / "flags") or "0", 16) & IFF_UP)
        yield Interface(folder.name, _number(_read(folder / "dev_port")), up, _read(folder / "carrier") == "1")


def _number(text: str) -> int | None:
    """Return the number that a text starts with.

    Anything else gives None, such as the -1 of a card with no NUMA node.
    """
    digits = re.match(r"\d+", text)
    return int(digits[0]) if digits else None


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
