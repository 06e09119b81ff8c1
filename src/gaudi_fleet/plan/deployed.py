"""Builds the snapshot of the fleet file and inventory that a deploy stores, and restores a `Fleet` from that snapshot.

The snapshot (`Applied`) is part of the ledger, the deployment record kept on the hosts. This module also builds
blueprints, which are stored beside the ledger and have all that is needed to install a release on another host.
"""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gaudi_fleet.agent.model.applied import Applied, Blueprint
from gaudi_fleet.agent.model.file import PRIVATE
from gaudi_fleet.agent.model.ledger import Ledger
from gaudi_fleet.agent.model.replica import Assignment
from gaudi_fleet.plan import canaries
from gaudi_fleet.plan.model import Plan, Target
from gaudi_fleet.plan.observed import NOT_LISTED, Observed, ObservedReplica, Topology
from gaudi_fleet.plan.targets import hosts_of
from gaudi_fleet.render.haproxy import Configuration
from gaudi_fleet.spec import snapshot
from gaudi_fleet.spec.model import Fleet, Service


def asked_for(fleet: Fleet, observed: Observed, configuration: Configuration) -> Applied:
    """Return what a deploy of this fleet file asks for. `achieved` reduces that to what the ledger records."""
    topology, before = observed.topology, observed.ledger.applied
    # Groups are not recorded, so a service that names one gets the hosts that are in it now.
    services = {
        name: service if service.hosts is None else replace(service, hosts=hosts_of(service, topology))
        for name, service in fleet.services.items()
    }
    return Applied(
        fleet=snapshot.take(replace(fleet, services=services)),
        gaudi=topology.gaudi,
        balancers=topology.balancers,
        state_hosts=topology.state_hosts,
        addresses={host: topology.addresses[host] for host in topology.hosts},
        front=configuration.front,
        private={file.path: file.digest for file in configuration.files if file.mode == PRIVATE},
        running=before.running if before else {},
        asked={
            name: snapshot.take({"replicas": each.replicas, "hosts": each.hosts})
            for name, each in services.items()
            if each.canary
        },
        inherited={each.replica.name: each.heir for each in (*observed.replicas, *observed.departed) if each.heir},
    )


def achieved(asked: Applied, observed: Observed) -> Applied:
    """Return the record of what a deploy has achieved so far. A step that was refused or has failed does not count."""
    before = observed.ledger.applied
    services = {}
    for name, service in asked.fleet["services"].items():
        replicas = [each for each in observed.by_service.get(name, ()) if each.host not in observed.held_hosts]
        replicas = [each for each in replicas if not canaries.is_extra(each)]
        # A new service starts from nothing. With no record at all, only the replicas can say what there was.
        unknown: dict[str, Any] = {"replicas": 0 if before else len(replicas) or service["replicas"], "hosts": None}
        earlier = before.fleet["services"].get(name, unknown) if before else unknown
        services[name] = {
            **service,
            "replicas": _size(earlier["replicas"], service["replicas"], replicas),
            "hosts": _hosts(earlier["hosts"], service["hosts"], replicas),
        }
    left = {each.replica.name for each in (*observed.replicas, *observed.departed)}
    inherited = {replica: heir for replica, heir in asked.inherited.items() if replica in left}
    return _with_running(replace(asked, fleet={**asked.fleet, "services": services}, inherited=inherited), observed)


def _size(earlier: int, asked: int, replicas: Sequence[ObservedReplica]) -> int:
    """Return how far a service has grown or shrunk. A new replica counts once it has passed its probes."""
    if asked < earlier:
        return max(asked, min(earlier, len(replicas)))
    return min(asked, max(earlier, sum(bool(each.replica.current.since) for each in replicas)))


def _hosts(earlier: list[str] | None, asked: list[str] | None, replicas: Sequence[ObservedReplica]) -> list[str] | None:
    """Return the hosts that a service may use, or None for all. A move counts once its last replica has moved."""
    occupied = {each.host for each in replicas}
    if asked is None or occupied <= set(asked):
        return asked
    return earlier and [*earlier, *sorted(occupied.difference(earlier))]


def is_in_effect(description: str, observed: Observed) -> bool:
    """Whether some balancer has loaded the configuration with this description, or none is running to say otherwise."""
    loaded = [each.balancer.loaded for each in observed.surveys.values() if each.balancer and each.balancer.loaded]
    return not loaded or any(each.startswith(description) for each in loaded)


def _with_running(applied: Applied, observed: Observed) -> Applied:
    """Return the record with the release that each service runs now. Held replicas are ignored, as in a deploy."""
    found = {}
    for name in applied.fleet["services"]:
        unheld = [existing for existing in observed.by_service.get(name, ()) if existing.hold is None]
        if assignment := running(applied.running.get(name), unheld):
            found[name] = assignment
    return replace(applied, running=found)


def running(before: Assignment | None, replicas: Sequence[ObservedReplica]) -> Assignment | None:
    """Return the release assignment that a service counts as running, given the one recorded `before`.

    The recorded one stays while any replica runs it, so a rollout that was paused or cut short has changed nothing yet.
    A rollback counts from its first replica. Only a release that has passed its probes counts, and no canary's.
    """
    admitted = [existing.replica.current for existing in canaries.old_replicas(replicas)]
    if not admitted:
        return before
    taken_back = max(admitted, key=lambda each: each.since).instead_of
    candidates = [replace(each, modules=(), since=0) for each in admitted if each.release != taken_back]
    if before in candidates:
        return before
    counts = Counter(each.release for each in candidates)
    return max(candidates, key=lambda each: (bool(before and each.release == before.release), counts[each.release]))


def fleet_of(ledger: Ledger) -> Fleet | None:
    """Return the fleet as it was last deployed, or None if there is no record that can be read.

    Its secrets and paths are blank, and its services lack their `launch.files`.
    """
    try:
        return snapshot.restore(Fleet, ledger.applied.fleet) if ledger.applied else None
    except ValueError:
        return None


def topology_of(applied: Applied, inventory: str) -> Topology:
    """Return the hosts as they were last deployed. `inventory` is its path, for messages."""
    return Topology(applied.gaudi, applied.balancers, applied.state_hosts, applied.addresses, name=inventory)


def without_edits(observed: Observed) -> Observed:
    """Return the observed fleet with the hosts and groups of the last deploy, ignoring later inventory edits.

    A new host stays if it already has replicas or runs HAProxy, as it may after a deploy that was cut off.
    """
    if (applied := observed.ledger.applied) is None:
        return observed
    now = observed.topology
    topology = replace(
        now,
        gaudi=tuple(dict.fromkeys((*applied.gaudi, *(existing.host for existing in observed.replicas)))),
        balancers=tuple(dict.fromkeys((*applied.balancers, *observed.running_balancers))),
        state_hosts=applied.state_hosts,
        addresses={**now.addresses, **applied.addresses},
    )
    surveys = {host: observed.surveys[host] for host in topology.hosts if host in observed.surveys}
    away = {host: observed.unreachable.get(host, NOT_LISTED) for host in sorted(topology.hosts) if host not in surveys}
    return Observed(topology, surveys, away, observed.ledger)


def missing_blueprints(observed: Observed, plan: Plan) -> dict[str, tuple[Blueprint, ...]]:
    """Return the blueprints of a deploy's releases that each state host lacks."""
    targets = [each.target for each in plan.services if each.target]
    return {
        host: tuple(_blueprint(each) for each in targets if each.release.id not in observed.surveys[host].blueprints)
        for host in observed.topology.state_hosts
        if host in observed.surveys
    }


def needed_blueprints(ledger: Ledger, plan: Plan) -> tuple[str, ...]:
    """Return the releases that replicas run, are about to run, or could be rolled back to."""
    assignments = [each for placed in ledger.placed for each in (placed.replica.current, placed.replica.previous)]
    assignments += ledger.applied.running.values() if ledger.applied else ()
    assignments += (each.target.assignment for each in plan.services if each.target)
    return tuple(sorted({each.release for each in assignments if each}))


def with_release_of(blueprint: Blueprint, service: Service) -> Service:
    """Return the service with the blueprint's image and launch settings. Raise ValueError if it is unreadable."""
    then = snapshot.restore(Service, blueprint.service)
    files = {path: base64.b64decode(content) for path, content in blueprint.files.items()}
    return replace(
        service,
        image=then.image,
        verified=then.verified,
        launch=replace(then.launch, files=files),
        extra_files=then.extra_files,
    )


def _blueprint(target: Target) -> Blueprint:
    files = {path: base64.b64encode(content).decode() for path, content in target.service.launch.files.items()}
    return Blueprint(target.release, snapshot.take(target.service), files)
