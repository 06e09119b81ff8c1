"""The one fact that describes a host. It changes nothing."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from . import (
    balancer,
    cards,
    disks,
    firewall,
    images,
    jobs,
    ledger,
    lock,
    machine,
    paths,
    replicas,
    sockets,
    status,
    store,
    system,
    units,
    weights,
)
from .balancer import Balancer
from .cards import Cards
from .disks import Mount
from .firewall import Firewall, Peers
from .images import Contents
from .jobs import Job
from .ledger import Ledger
from .lock import Holder
from .machine import Machine
from .model import Hold, Release, Status
from .weights import Fetched

CONTAINERD_STORE = ["driver-type", "io.containerd.snapshotter.v1"]  # as `docker info` lists it in DriverStatus


@dataclass(frozen=True)
class Docker:
    error: str = ""
    runtimes: tuple[str, ...] = ()  # of the running daemon, whatever daemon.json says
    root: str = ""
    containerd_root: str = ""  # where its images are instead, if it uses containerd's store, as a new Docker 29 does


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
    cards: Cards = field(default_factory=Cards)
    docker: Docker = field(default_factory=Docker)
    images: Mapping[str, Contents] = field(default_factory=dict)
    weights: tuple[str, ...] = ()  # folders that are complete
    partial_weights: Mapping[str, int] = field(default_factory=dict)
    releases: Mapping[str, Release] = field(default_factory=dict)
    replicas: tuple[Status, ...] = ()
    holds: tuple[Hold, ...] = ()
    jobs: tuple[Job, ...] = ()  # unfinished
    machine: Machine = field(default_factory=Machine)
    firewall: Firewall = field(default_factory=Firewall)
    file_systems: Mapping[str, int] = field(default_factory=dict)  # equal for folders that share their free bytes
    graph_caches: Mapping[str, int] = field(default_factory=dict)  # their bytes, by folder
    weights_mount: Mount = field(default_factory=Mount)
    fetched_weights: Mapping[str, Fetched] = field(default_factory=dict)  # those that hold only chosen files
    reclaimable_weights: Mapping[str, int] = field(default_factory=dict)


def survey(is_gaudi: bool, is_balancer: bool, weights_path: str, peers: Peers) -> Survey:
    running = tuple(job for job in jobs.read().values() if not job.done)  # first: one may end while we read the rest
    docker = _docker() if is_gaudi else Docker()
    folders = {str(paths.STATE), weights_path if is_gaudi else "", docker.root, docker.containerd_root} - {""}
    return Survey(
        fleet=paths.OWNER.read_text() if paths.OWNER.exists() else None,
        agent=paths.AGENT.resolve().name if paths.AGENT.exists() else None,
        holder=lock.holder(),
        ledger=ledger.read(),
        files=units.digests(),
        listening=tuple(sorted(sockets.listening())),
        free_bytes={folder: disks.free_bytes(folder) for folder in folders},
        balancer=balancer.survey() if is_balancer else None,
        cards=cards.survey() if is_gaudi else Cards(),
        docker=docker,
        images=images.present() if docker.root else {},
        weights=weights.complete(weights_path) if is_gaudi else (),
        partial_weights=weights.partial(weights_path) if is_gaudi else {},
        releases={release.id: release for release in store.load_all(Release, paths.RELEASES, "[!.]*/release.json")},
        replicas=status.read(),
        holds=replicas.holds(),
        jobs=running,
        machine=machine.survey(is_gaudi, docker_answers=not docker.error),
        firewall=firewall.survey(peers),
        file_systems={folder: disks.file_system(folder) for folder in folders},
        graph_caches=disks.graph_cache_sizes(),
        weights_mount=disks.mount_of(weights_path) if is_gaudi else Mount(),
        fetched_weights=weights.fetched(weights_path) if is_gaudi else {},
        reclaimable_weights=weights.reclaimable(weights_path) if is_gaudi else {},
    )


def _docker() -> Docker:
    done = system.attempt("docker", "info", "--format", "{{json .}}", timeout=20)
    try:
        info = json.loads(done.stdout)
    except ValueError:
        info = {}
    if not info.get("DockerRootDir"):
        return Docker(error=" ".join(info.get("ServerErrors") or ()) or system.last_lines(done.stderr) or "no answer")
    containerd_root = disks.containerd_root() if CONTAINERD_STORE in (info.get("DriverStatus") or ()) else ""
    return Docker(runtimes=tuple(info["Runtimes"]), root=info["DockerRootDir"], containerd_root=containerd_root)
