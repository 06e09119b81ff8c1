"""Gathers all the facts that a deploy needs about a host (its "survey") in one read-only call.

Every run makes this call on every host, so its cost is measured. It starts a program only where no file or socket has
the same fact, and the modules that it imports put off their slow imports until they need them.
"""

from __future__ import annotations

from dataclasses import replace

from .. import paths
from ..host import (
    blueprints,
    cards,
    disks,
    docker,
    firewall,
    identity,
    images,
    provision,
    references,
    releases,
    systemd,
    weights,
)
from ..model.firewall import Peers
from ..model.survey import Docker, Survey
from ..rpc.calls import query
from .status import quick_survey


@query(timeout_factor=4)
def survey(is_gaudi: bool, is_balancer: bool, weights_path: str, peers: Peers, pins_drivers: bool) -> Survey:
    """Survey this host. The versions of Intel's packages are read only for a fleet that pins its drivers."""
    found = replace(
        quick_survey(is_balancer),
        agent=identity.agent(),
        files=systemd.digests(),
        releases=releases.whole(),
        firewall=firewall.survey(peers),
        references=references.survey(),
        graph_caches=disks.graph_cache_sizes(),
        blueprints=blueprints.present(),
    )
    if is_gaudi:
        found = _with_gaudi_parts(found, weights_path, pins_drivers)
    else:
        found = replace(found, machine=provision.survey())
    folders = {str(paths.STATE), weights_path if is_gaudi else "", found.docker.root, found.docker.containerd_root}
    return replace(
        found,
        free_bytes={folder: disks.free_bytes(folder) for folder in folders if folder},
        file_systems={folder: disks.file_system(folder) for folder in folders if folder},
    )


def _with_gaudi_parts(found: Survey, weights_path: str, pins_drivers: bool) -> Survey:
    daemon = docker.survey()
    machine = provision.survey_gaudi_host(docker_answers=not daemon.error, with_packages=pins_drivers)
    if "docker.io" in machine.missing:  # Engines are started by the client, so a daemon alone is not enough.
        daemon = Docker(error="docker is not installed")
    return replace(
        found,
        cards=cards.survey(),
        docker=daemon,
        machine=machine,
        images={} if daemon.error else images.present(),
        weights=weights.complete(weights_path),
        partial_weights=weights.partial(weights_path),
        fetched_weights=weights.fetched(weights_path),
        reclaimable_weights=weights.reclaimable(weights_path),
        weights_mount=disks.mount_of(weights_path),
    )
