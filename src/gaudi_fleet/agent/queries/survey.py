"""The one fact that describes a host. It changes nothing."""

from __future__ import annotations

import json

from .. import paths, process, store, text
from ..host import cards, disks, firewall, haproxy, images, ledger, network, provision, replica_files, systemd, weights
from ..model.cards import HostCards
from ..model.firewall import Peers
from ..model.replica import Release
from ..model.survey import Docker, Mount, Survey
from ..rpc import job_runner, lock
from ..rpc.calls import query
from . import replicas

CONTAINERD_STORE = ["driver-type", "io.containerd.snapshotter.v1"]  # as `docker info` lists it in DriverStatus


@query(timeout_factor=4)
def survey(is_gaudi: bool, is_balancer: bool, weights_path: str, peers: Peers) -> Survey:
    running = tuple(
        job for job in job_runner.read().values() if not job.done
    )  # first: one may end while we read the rest
    docker = _docker() if is_gaudi else Docker()
    folders = {str(paths.STATE), weights_path if is_gaudi else "", docker.root, docker.containerd_root} - {""}
    return Survey(
        fleet=paths.OWNER.read_text() if paths.OWNER.exists() else None,
        agent=paths.AGENT.resolve().name if paths.AGENT.exists() else None,
        holder=lock.holder(),
        ledger=ledger.read(),
        files=systemd.digests(),
        listening=tuple(sorted(network.listening())),
        free_bytes={folder: disks.free_bytes(folder) for folder in folders},
        balancer=haproxy.survey() if is_balancer else None,
        cards=cards.survey() if is_gaudi else HostCards(),
        docker=docker,
        images=images.present() if docker.root else {},
        weights=weights.complete(weights_path) if is_gaudi else (),
        partial_weights=weights.partial(weights_path) if is_gaudi else {},
        releases={release.id: release for release in store.load_all(Release, paths.RELEASES, "[!.]*/release.json")},
        replicas=replicas.read(),
        holds=replica_files.holds(),
        jobs=running,
        machine=provision.survey(is_gaudi, docker_answers=not docker.error),
        firewall=firewall.survey(peers),
        file_systems={folder: disks.file_system(folder) for folder in folders},
        graph_caches=disks.graph_cache_sizes(),
        weights_mount=disks.mount_of(weights_path) if is_gaudi else Mount(),
        fetched_weights=weights.fetched(weights_path) if is_gaudi else {},
        reclaimable_weights=weights.reclaimable(weights_path) if is_gaudi else {},
    )


def _docker() -> Docker:
    done = process.attempt("docker", "info", "--format", "{{json .}}", timeout=20)
    try:
        info = json.loads(done.stdout)
    except ValueError:
        info = {}
    if not info.get("DockerRootDir"):
        return Docker(error=" ".join(info.get("ServerErrors") or ()) or text.last_lines(done.stderr) or "no answer")
    containerd_root = disks.containerd_root() if CONTAINERD_STORE in (info.get("DriverStatus") or ()) else ""
    return Docker(runtimes=tuple(info["Runtimes"]), root=info["DockerRootDir"], containerd_root=containerd_root)
