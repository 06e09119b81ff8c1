"""The survey: everything that a deploy reads from one host before it plans."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .cards import HostCards
from .firewall import Firewall
from .image import Contents
from .job import Holder, JobState
from .ledger import FileChoice, Ledger
from .replica import Hold, Release, Status


@dataclass(frozen=True)
class Balancer:
    version: str | None = None  # of HAProxy; None when it is not installed
    loaded: str | None = None  # the description line of the configuration in force; None when it does not run
    servers: Mapping[str, str] = field(default_factory=dict)  # HAProxy's status for each
    ports: tuple[int, ...] = ()


@dataclass(frozen=True)
class Mount:
    """Where the file system of a folder is mounted, and whether root may write to that folder."""

    point: str = ""  # empty if unknown
    writable: bool = True


RUNTIME_PACKAGE = "habanalabs-container-runtime"


@dataclass(frozen=True)
class Hugepages:
    count: int = 0
    settable: bool = False
    granted: int | None = None  # when we last asked the kernel, since this boot


@dataclass(frozen=True)
class Machine:
    missing: tuple[str, ...] = ()  # of PROGRAMS
    needrestart: bool = False
    intel: Mapping[str, str] = field(default_factory=dict)  # versions, by package
    hugepages: Hugepages = field(default_factory=Hugepages)
    docker_stopped: bool = False
    daemon_json_error: str = ""
    driver_unfinished: bool = False  # a change was begun, and has not succeeded
    docker_is_snap: bool = False
    boots_with_passthrough: bool = False  # GRUB will have the IOMMU pass devices through from the next boot on


@dataclass(frozen=True)
class Docker:
    error: str = ""
    runtimes: tuple[str, ...] = ()  # of the running daemon, whatever daemon.json says
    root: str = ""
    containerd_root: str = ""  # where its images are instead, if it uses containerd's store, as a new Docker 29 does


@dataclass(frozen=True)
class Fetched:
    """What a complete folder holds, as its marker says. An empty marker means the whole repository."""

    choices: tuple[FileChoice, ...]
    size: int

    def covers(self, wanted: FileChoice) -> bool:
        return any(
            "*" in each.extra or (each.load_format == wanted.load_format and set(wanted.extra) <= set(each.extra))
            for each in self.choices
        )


@dataclass(frozen=True)
class Survey:
    fleet: str | None = None  # that this host belongs to
    agent: str | None = None
    holder: Holder | None = None
    ledger: Ledger | None = None
    files: Mapping[str, str] = field(default_factory=dict)  # a hash for each of ours
    listening: tuple[int, ...] = ()
    free_bytes: Mapping[str, int] = field(default_factory=dict)  # by folder
    balancer: Balancer | None = None
    cards: HostCards = field(default_factory=HostCards)
    docker: Docker = field(default_factory=Docker)
    images: Mapping[str, Contents] = field(default_factory=dict)
    weights: tuple[str, ...] = ()  # folders that are complete
    partial_weights: Mapping[str, int] = field(default_factory=dict)
    releases: Mapping[str, Release] = field(default_factory=dict)
    replicas: tuple[Status, ...] = ()
    holds: tuple[Hold, ...] = ()
    jobs: tuple[JobState, ...] = ()  # unfinished
    machine: Machine = field(default_factory=Machine)
    firewall: Firewall = field(default_factory=Firewall)
    file_systems: Mapping[str, int] = field(default_factory=dict)  # equal for folders that share their free bytes
    graph_caches: Mapping[str, int] = field(default_factory=dict)  # their bytes, by folder
    weights_mount: Mount = field(default_factory=Mount)
    fetched_weights: Mapping[str, Fetched] = field(default_factory=dict)  # those that hold only chosen files
    reclaimable_weights: Mapping[str, int] = field(default_factory=dict)
