"""The one fact that describes a host. It changes nothing."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from . import (
    balancer,
    cards,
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
from .firewall import Firewall, Peers
from .images import Contents
from .jobs import Job
from .ledger import Ledger
from .lock import Holder
from .machine import Machine
from .model import Hold, Release, Status


@dataclass(frozen=True)
class Docker:
    error: str = ""
    runtimes: tuple[str, ...] = ()  # of the running daemon, whatever daemon.json says
    root: str = ""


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


def survey(is_gaudi: bool, is_balancer: bool, weights_path: str, peers: Peers) -> Survey:
    running = tuple(job for job in jobs.read().values() if not job.done)  # first: one may end while we read the rest
    docker = _docker() if is_gaudi else Docker()
    folders = {str(paths.STATE), *([weights_path] if is_gaudi else ()), *([docker.root] if docker.root else ())}
    return Survey(
        fleet=paths.OWNER.read_text() if paths.OWNER.exists() else None,
        agent=paths.AGENT.resolve().name if paths.AGENT.exists() else None,
        holder=lock.holder(),
        ledger=ledger.read(),
        files=units.digests(),
        listening=tuple(sorted(sockets.listening())),
        free_bytes={folder: _free_bytes(Path(folder)) for folder in folders},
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
    )


def _docker() -> Docker:
    done = system.attempt("docker", "info", "--format", "{{json .}}", timeout=20)
    try:
        info = json.loads(done.stdout)
    except ValueError:
        info = {}
    if not info.get("DockerRootDir"):
        return Docker(error=" ".join(info.get("ServerErrors") or ()) or system.last_lines(done.stderr) or "no answer")
    return Docker(runtimes=tuple(info["Runtimes"]), root=info["DockerRootDir"])


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
