"""Decides each service's target: the release (image, weights and settings) that it should run, and on which hosts.

A deploy takes the release from the fleet file, and a rollback takes the previous one.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from gaudi_fleet.agent.model.ledger import Revision
from gaudi_fleet.agent.model.replica import Assignment
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import canaries
from gaudi_fleet.plan.model import Target
from gaudi_fleet.plan.observed import Observed, Topology
from gaudi_fleet.plan.release import release_of
from gaudi_fleet.plan.weights import choice_of
from gaudi_fleet.spec.model import Fleet, Service


def hosts_of(service: Service, topology: Topology) -> tuple[str, ...]:
    """Return the Gaudi hosts that a service's `hosts` allows, in the inventory's order."""
    if service.hosts is None:
        return topology.gaudi
    named = set(topology.groups.get(service.hosts, ()) if isinstance(service.hosts, str) else service.hosts)
    return tuple(host for host in topology.gaudi if host in named)


def pinned_driver(fleet: Fleet, topology: Topology, host: str) -> str | None:
    """Return the driver that the fleet file pins for a host. Of the host's groups, the last one listed wins."""
    releases = [release for group, release in fleet.provision.drivers.items() if host in topology.groups.get(group, ())]
    return releases[-1] if releases else None


def known_revision(service: Service, observed: Observed) -> Revision | None:
    """Return the commit that a service's revision already resolved to, or None if the hub must be asked.

    A branch is resolved once, and that commit is kept for as long as the fleet file names the branch.
    """
    model, asked = service.launch.model, service.revision
    known = observed.ledger.revisions.get(service.name)
    if known and (known.model, known.asked) == (model, asked):
        return known
    for existing in observed.by_service.get(service.name, ()):
        release = observed.releases.get(existing.replica.current.release)
        if release and release.commit and (release.model, existing.replica.current.revision) == (model, asked):
            return Revision(model, asked, release.commit)
    return Revision(model, asked, asked) if re.fullmatch(r"[0-9a-f]{40}", asked) else None


def with_usable_sizes(fleet: Fleet, revisions: Mapping[str, Revision]) -> dict[str, Revision]:
    """Return the revisions to plan with, forgetting any size that was measured for another choice of files.

    The disk is then checked just before the download instead. The ledger keeps the revisions as they were recorded.
    """
    return {
        name: revision if revision.choice == choice_of(fleet.services[name]) else replace(revision, size=0)
        for name, revision in revisions.items()
    }


def deploy_targets(fleet: Fleet, topology: Topology, revisions: Mapping[str, Revision]) -> dict[str, Target]:
    """Return each service's target as the fleet file describes it, leaving out any whose revision is unknown."""
    targets = {}
    for name, service in fleet.services.items():
        revision = revisions.get(name)
        if revision or service.launch.source:
            release = release_of(service, fleet.weights, revision.commit if revision else None)
            assignment = Assignment(release.id, service.image.label, service.revision, (), service.probes)
            targets[name] = Target(
                service, release, assignment, hosts_of(service, topology), revision.size if revision else 0
            )
    return targets


def rollback_target(service: Service, observed: Observed) -> Target:
    """Return a target for the release before the newest, on the hosts that still have it. No replica is added."""
    replicas = observed.by_service.get(service.name, [])
    newest = max((existing.replica for existing in replicas), key=lambda replica: replica.current.since, default=None)
    if newest and newest.current.instead_of:  # An earlier rollback has begun, so this one completes it.
        good = newest.current
    elif newest and newest.previous:
        good = replace(newest.previous, instead_of=newest.current.release)
    else:
        raise FleetError(Problem(service.name, "no previous release is on record", "name a release in the fleet file"))

    release = observed.releases.get(good.release)
    if release is None:
        raise FleetError(
            Problem(service.name, f"no host that answers has release {good.release} ({good.label}) any more")
        )
    allowed = {*hosts_of(service, observed.topology), *(existing.host for existing in replicas)}
    hosts = tuple(
        host for host in observed.topology.gaudi if host in allowed and not lacks_release(observed, host, good.release)
    )
    count = sum(existing.host not in observed.held_hosts and not canaries.is_extra(existing) for existing in replicas)
    return Target(replace(service, replicas=count), release, replace(good, modules=(), since=0), hosts, rollback=True)


def lacks_release(observed: Observed, host: str, release_id: str) -> bool:
    """Whether a host is known to lack a release, its image or its weights."""
    if (survey := observed.surveys.get(host)) is None:
        return False
    release = survey.releases.get(release_id)
    return release is None or release.image not in survey.images or release.weights not in (None, *survey.weights)
