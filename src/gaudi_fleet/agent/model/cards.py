"""Defines the types that describe a host's Gaudi cards, as the PCI bus, the driver and hl-smi each report them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

OPERATIONAL = "Operational"


@dataclass(frozen=True)
class Interface:
    """The network interface of one of a card's external ports."""

    name: str
    port: int | None
    up: bool
    carrier: bool


@dataclass(frozen=True)
class Card:
    """One card, as the driver's files in sysfs describe it."""

    index: int  # The N of /dev/accel/accelN, which can change at a reboot.
    module: int | None  # The physical slot.
    address: str
    kind: str
    status: str
    node: int | None  # The NUMA node.
    cpus: str
    verbs: bool = True  # Whether it has its InfiniBand verbs device, through which collectives reach it.
    interfaces: tuple[Interface, ...] = ()


@dataclass(frozen=True)
class SmiRow:
    """One card, as hl-smi describes it. A field is None if hl-smi shows N/A or has no such column."""

    index: int | None = None
    module: int | None = None
    address: str | None = None
    name: str | None = None
    driver: str | None = None
    used_mib: int | None = None
    total_mib: int | None = None
    celsius: int | None = None  # This is 0 for a card that did not initialise.


@dataclass(frozen=True)
class HostCards:
    """All of a host's cards. `on_bus` and `in_driver` are PCI addresses."""

    on_bus: tuple[str, ...] = ()
    in_driver: tuple[str, ...] = ()
    cards: tuple[Card, ...] = ()
    smi: tuple[SmiRow, ...] = ()
    smi_error: str = ""
    driver: str = ""  # The version of the loaded kernel module, which is not hl-smi's own version.
    iommu: Mapping[str, str] = field(default_factory=dict)  # The type of each card's IOMMU group, if it is in one.

    @property
    def on_baseboard(self) -> bool:
        """Whether these are HL-225 modules, which come eight to a board and are all linked to each other."""
        return any((row.name or "").startswith("HL-225") for row in self.smi)
