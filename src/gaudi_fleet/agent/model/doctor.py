"""What `gaudi-fleet doctor` reads from a host in addition to the survey."""

from collections.abc import Mapping
from dataclasses import dataclass, field

REFUSED = "refused"


@dataclass(frozen=True)
class Kernel:
    """None is unknown."""

    release: str = ""
    options: tuple[str, ...] = ()  # of the command line, about the IOMMU
    installed: Mapping[str, bool] = field(default_factory=dict)  # whether DKMS has built the driver for each
    modules: tuple[str, ...] = ()
    huge_mib: int | None = None
    free_blocks: int | None = None  # of 2 MiB
    log: tuple[str, ...] = ()  # since the boot: about the driver, or memory that it could not get


@dataclass(frozen=True)
class CardUser:
    index: int
    pid: int
    program: str  # not its command line, which may hold somebody's secret
    container: str | None


@dataclass(frozen=True)
class Examination:
    kernel: Kernel = field(default_factory=Kernel)
    users: tuple[CardUser, ...] = ()
    ports_down: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # internal ones, by card address


@dataclass(frozen=True)
class Endpoint:
    address: str
    port: int
