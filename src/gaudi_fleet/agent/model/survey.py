"""Data classes for a survey: the facts that a deploy gathers from one host before it plans."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .activity import LatencyInterval
from .balancer import Balancer
from .cards import HostCards
from .damage import Damage, Unwritable
from .death import Death
from .file_system import Mount
from .firewall import Firewall
from .image import ImageVersions
from .job import Holder, JobState
from .ledger import FileChoice, Ledger
from .reference import ReleaseReferenceHead
from .replica import Hold, HoldEnd, Release, Status

RUNTIME_PACKAGE = "habanalabs-container-runtime"


@dataclass(frozen=True)
class Hugepages:
    """The host's huge pages, and whether their number can be changed."""

    count: int = 0
    settable: bool = False
    granted: int | None = None  # How many the kernel gave when we last asked, since this boot.


@dataclass(frozen=True)
class Machine:
    """The host's packages and settings, which provisioning may change."""

    missing: tuple[str, ...] = ()  # The packages whose programs were not found.
    needrestart: bool = False
    # The versions of Intel's packages, if the fleet pins its drivers.
    intel: Mapping[str, str] = field(default_factory=dict)
    hugepages: Hugepages = field(default_factory=Hugepages)
    docker_stopped: bool = False
    daemon_json_error: str = ""
    driver_unfinished: bool = False  # Whether a change of driver was begun and has not succeeded.
    docker_is_snap: bool = False
    boots_with_passthrough: bool = False  # Whether GRUB will have the IOMMU pass devices through at the next boot.


@dataclass(frozen=True)
class Docker:
    """The running Docker daemon's settings, or the error that it gave."""

    error: str = ""
    runtimes: tuple[str, ...] = ()  # The running daemon's runtimes, whatever daemon.json says.
    root: str = ""
    containerd_root: str = ""  # Where the images are if Docker uses containerd's store, as a new Docker 29 does.


@dataclass(frozen=True)
class Fetched:
    """Which files a complete folder of weights holds, according to its marker file.

    An empty marker means the whole repository.
    """

    choices: tuple[FileChoice, ...]
    size: int

    def covers(self, wanted: FileChoice) -> bool:
        return any(
            "*" in each.extra or (each.load_format == wanted.load_format and set(wanted.extra) <= set(each.extra))
            for each in self.choices
        )


@dataclass(frozen=True)
class Survey:
    """The facts about one host. `status` fills in only those that are quick to read."""

    fleet: str | None = None  # The fleet that this host belongs to.
    agent: str | None = None
    holder: Holder | None = None
    ledger: Ledger | None = None
    files: Mapping[str, str] = field(default_factory=dict)  # The hash of each file of ours, by path.
    listening: tuple[int, ...] = ()
    free_bytes: Mapping[str, int] = field(default_factory=dict)  # By folder.
    balancer: Balancer | None = None
    cards: HostCards = field(default_factory=HostCards)
    docker: Docker = field(default_factory=Docker)
    images: Mapping[str, ImageVersions] = field(default_factory=dict)
    weights: tuple[str, ...] = ()  # The folders whose download is complete.
    partial_weights: Mapping[str, int] = field(default_factory=dict)
    releases: Mapping[str, Release] = field(default_factory=dict)
    replicas: tuple[Status, ...] = ()
    holds: tuple[Hold, ...] = ()
    ended_holds: tuple[HoldEnd, ...] = ()
    holds_survive_reboot: bool = True  # False if a reboot would end a hold, because it could not be written to disk.
    damage: tuple[Damage, ...] = ()
    unwritable: tuple[Unwritable, ...] = ()
    jobs: tuple[JobState, ...] = ()  # Only those that are still running.
    machine: Machine = field(default_factory=Machine)
    firewall: Firewall = field(default_factory=Firewall)
    # A file system id for each folder. Folders with the same id share their free space.
    file_systems: Mapping[str, int] = field(default_factory=dict)
    graph_caches: Mapping[str, int] = field(default_factory=dict)  # The size of each in bytes, by folder.
    weights_mount: Mount = field(default_factory=Mount)
    # The complete folders that hold only chosen files.
    fetched_weights: Mapping[str, Fetched] = field(default_factory=dict)
    reclaimable_weights: Mapping[str, int] = field(default_factory=dict)
    # The ids of the releases whose blueprint (all that is needed to install one on another host) is stored here.
    blueprints: tuple[str, ...] = ()
    references: Mapping[str, ReleaseReferenceHead] = field(default_factory=dict)  # By "SERVICE/RELEASE".
    # Each replica's recent token counts, by interval of time.
    intervals: Mapping[str, tuple[LatencyInterval, ...]] = field(default_factory=dict)
    deaths: tuple[Death, ...] = ()  # The unexpected engine exits of the last day.
