"""Types for the facts that only `gaudi-fleet doctor` reads from a host: kernel state, card users and card links."""

from collections.abc import Mapping
from dataclasses import dataclass, field

REFUSED = "refused"  # The error of a connection that reached the host, where nothing listened.
CROSS_PORT = 9  # The internal port that joins module k to module k+4, and that is known to retrain under load.
# That port counts as retraining once it has this many more link drops than any other. A retraining port gains that many
# in five minutes.
RETRAINS = 10


@dataclass(frozen=True)
class Kernel:
    """The kernel's settings and state. A field is None if it could not be read."""

    release: str = ""
    options: tuple[str, ...] = ()  # The options of the kernel command line that concern the IOMMU.
    # For each installed kernel, whether DKMS has built the driver.
    installed: Mapping[str, bool] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    huge_mib: int | None = None
    free_blocks: int | None = None  # Free blocks of 2 MiB of contiguous memory.
    log: tuple[str, ...] = ()  # Lines since the boot about the driver, or about memory that it could not get.


@dataclass(frozen=True)
class CardUser:
    """A process that has a card open."""

    index: int
    pid: int
    program: str  # Only the name, because a command line may hold a secret.
    container: str | None


@dataclass(frozen=True)
class Examination:
    """Everything that `doctor` reads from a Gaudi host and a deploy does not."""

    kernel: Kernel = field(default_factory=Kernel)
    users: tuple[CardUser, ...] = ()
    # The internal ports that are down, by card address.
    ports_down: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    retraining: tuple[str, ...] = ()  # The addresses of the cards whose port 9 keeps going down.


@dataclass(frozen=True)
class TcpAddress:
    """A TCP address that a balancer must be able to reach."""

    address: str
    port: int


def is_retraining(drops: Mapping[int, int]) -> bool:
    """Whether port 9 drops its link by itself, given each port's drops. A card's reset drops all its ports alike."""
    others = max((number for port, number in drops.items() if port != CROSS_PORT), default=0)
    return drops.get(CROSS_PORT, 0) >= others + RETRAINS
