"""Writes a fake sysfs tree for a test host's eight Gaudi cards, as plain files that root may edit to inject a fault."""

from __future__ import annotations

import random
from pathlib import Path

from .readings import EXTERNAL_PORTS, PORTS_DOWN

DRIVER_VERSION = "1.24.1-b336d5e"
# These are the PCI addresses by module id. As on real boards, the order on the bus is not the order of the slots.
ADDRESSES = tuple(f"0000:{bus}:00.0" for bus in ("4d", "4e", "33", "34", "b3", "b4", "9a", "9b"))


def shuffle(previous: list[int]) -> list[int]:
    """Choose an index for each module id, which differs both from the id and from its previous index."""
    indexes = list(range(len(ADDRESSES)))
    while any(index == module or previous[module : module + 1] == [index] for module, index in enumerate(indexes)):
        random.shuffle(indexes)
    return indexes


def write_cards(sys: Path, indexes: list[int], cpus: str, driver: str = DRIVER_VERSION) -> None:
    """Write eight healthy cards, as a boot leaves them."""
    _write(sys / "module/habanalabs/version", driver)
    for module_id, (index, address) in enumerate(zip(indexes, ADDRESSES, strict=True)):
        attributes = {
            "vendor": "0x1da3",
            "device": "0x1020",
            "numa_node": module_id // 4,
            "local_cpulist": cpus,
            "module_id": module_id,
            "pci_addr": address,
            "status": "Operational",
            "device_type": "GAUDI2",
            "driver_ver": driver,
            "iommu_group/type": "identity",
            f"infiniband_verbs/uverbs{index}/ibdev": f"hbl_{index}",
            PORTS_DOWN: " ".join(map(str, EXTERNAL_PORTS)),
            **_interfaces(address),
        }
        for name, value in attributes.items():
            _write(sys / "bus/pci/devices" / address / name, value)
        _link(sys / "bus/pci/drivers/habanalabs" / address, f"../../devices/{address}")
        for node in (f"accel{index}", f"accel_controlD{index}"):
            _link(sys / "class/accel" / node / "device", f"../../../bus/pci/devices/{address}")
    for name in ("habanalabs_compat", "habanalabs", "habanalabs_cn", "habanalabs_en", "habanalabs_ib"):
        _write(sys / "module" / name / "initstate", "live")


def _interfaces(address: str) -> dict[str, object]:
    """Return the files of a card's network interfaces, which have no cable and are down. Flags of 0x1003 mean up."""
    bus = int(address.split(":")[1], 16)
    return {
        f"net/enp{bus}s0d{port}/{name}": value
        for port in EXTERNAL_PORTS
        for name, value in {"dev_port": port, "flags": "0x1002", "carrier": 0}.items()
    }


def _write(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{value}\n")


def _link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
