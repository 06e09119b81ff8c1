"""Finds the services that an edit of the fleet file renames.

A new service inherits the replicas of one that is removed if some request that went to the old one now goes to it.
Those replicas serve on under the new name, and are replaced as in any upgrade.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.plan import canaries, deployed
from gaudi_fleet.plan.model import Consent, Plan, ServicePlan
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.spec.model import Fleet


class ClientRoute(NamedTuple):
    """A port and a model name with which a client can reach a service."""

    port: int
    model: str


def find(fleet: Fleet, observed: Observed, consent: Consent) -> dict[str, str]:
    """Return the new name of each service that is renamed. Raise InputError if that cannot be done safely."""
    if not (gone := [name for name in observed.by_service if name in consent.remove and name not in fleet.services]):
        return {}
    before, renamed = deployed.fleet_of(observed.ledger), {}
    newcomers = {name: _ways(fleet, name) for name in sorted(fleet.services) if not _has_served(observed, name)}
    for old in gone:
        ways = _ways(before, old) if before else _likely_ways(fleet, observed, old)
        if shared := {name: len(ways & own) for name, own in newcomers.items() if ways & own}:
            renamed[old] = max(shared, key=shared.__getitem__)
    strict = [(old, new) for old, new in renamed.items() if not fleet.services[new].allow_downtime]
    problems = [problem for old, new in strict for problem in _outages(fleet, before, observed, old, new)]
    problems += [
        _in_a_canary(fleet, old, new) for old, new in renamed.items() if canaries.among(observed.by_service[old])
    ]
    if problems:
        raise InputError(problems)
    return renamed


def with_notes(fleet: Fleet, observed: Observed, plan: Plan) -> Plan:
    """Say under each service whose replicas it inherits, and what clients of its port will notice."""

    def notes(service: ServicePlan) -> Iterator[str]:
        replicas = observed.by_service.get(service.name, ())
        if names := [existing.replica.name for existing in replicas if existing.is_inherited]:
            yield f"it is renamed: {', '.join(names)} will serve its clients until replaced"
        for old in (old for old, new in observed.renamed.items() if new == service.name):
            if fleet.front_door and old not in fleet.models:
                yield f"requests for the model {old} will be refused; to keep that name, add it to `served_names`"
        port = service.target.service.port if service.target and service.steps else None
        if not replicas and any(port in each.ports for each in observed.running_balancers.values()):
            yield f"port {port} is taken from another service, and answers 503 until a replica of this one serves"

    return replace(plan, services=tuple(replace(each, notes=(*notes(each), *each.notes)) for each in plan.services))


def _ways(fleet: Fleet, name: str) -> set[ClientRoute]:
    if (service := fleet.services.get(name)) is None:
        return set()
    models = [model for model, services in fleet.models.items() if name in services]
    on_its_port = (
        {ClientRoute(service.port, each) for each in (*models, *service.launch.served_names)} if service.port else ()
    )
    return {*on_its_port, *(ClientRoute(fleet.endpoint.port, model) for model in models if fleet.endpoint)}


def _likely_ways(fleet: Fleet, observed: Observed, name: str) -> set[ClientRoute]:
    """Guess a service's ports and model names when no record of what was deployed exists.

    It may have any port that the balancers use, or any port of the fleet file if no balancer answers.
    """
    models = {existing.replica.current.suite.subject.model for existing in observed.by_service[name]}
    ports = [port for each in observed.running_balancers.values() for port in each.ports]
    if not any(host in observed.surveys for host in observed.topology.balancers):
        ports = list(fleet.ports)
    return {ClientRoute(port, model) for port in ports for model in models}


def _has_served(observed: Observed, name: str) -> bool:
    return any(existing.replica.current.since for existing in observed.by_service.get(name, ()))


def _outages(fleet: Fleet, before: Fleet | None, observed: Observed, old: str, new: str) -> Iterator[Problem]:
    """Yield each reason why clients of the old service would get no answer, apart from asking for its own name."""
    where = fleet.services[new].where
    if not observed.topology.balancers:
        what = f"{new} takes over from {old}, but your balancer asks for /ready/{old}, which new replicas will refuse"
        yield Problem(where, what, f"have it accept /ready/{new} as well, and set `allow_downtime: true`")
    kept = {way for name in fleet.services for way in _ways(fleet, name)}
    if before and (lost := [way for way in sorted(_ways(before, old) - kept) if way.model != old]):
        ways = ", ".join(f"{way.model} on port {way.port}" for way in lost)
        what = f"{new} takes over from {old}, but nothing would answer for {ways}"
        yield Problem(where, what, "keep those ports and names, or set `allow_downtime: true`")


def _in_a_canary(fleet: Fleet, old: str, new: str) -> Problem:
    """Return the problem of a rename during a canary, which would lose its mark and so count as promoted."""
    what = f"{new} takes over from {old}, whose canary has been neither promoted nor taken back"
    return Problem(fleet.services[new].where, what, f"keep the name {old} until `promote` or `rollback` has ended that")
