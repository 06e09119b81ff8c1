"""Plans `gaudi-fleet restart`, a rolling restart of the replicas of a service or a host, or of one replica.

Each replica starts again with the settings stored on its host, so no edit of the fleet file applies.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import FleetError, InputError, Problem, suggest
from gaudi_fleet.plan import deployed, forecast, preflight
from gaudi_fleet.plan.checks.check import HostFacts
from gaudi_fleet.plan.checks.files import check_disks
from gaudi_fleet.plan.model import Budget, Plan, ReplicaStep, ServicePlan
from gaudi_fleet.plan.observed import Observed, ObservedReplica
from gaudi_fleet.plan.planner import refuse_to_guess
from gaudi_fleet.plan.schedule import why_blocked
from gaudi_fleet.plan.targets import lacks_release
from gaudi_fleet.spec.model import Fleet


def plan(checkout: Fleet, observed: Observed, name: str) -> Plan:
    """Plan the restart of a service, a replica or a host.

    `max_unavailable` and `allow_downtime` are those that were deployed. The values in `checkout`, the operator's fleet
    file, are used only if the ledger has no record of them.
    """
    refuse_to_guess(observed)
    fleet, named = deployed.fleet_of(observed.ledger) or checkout, _named(checkout, observed, name)
    if all(existing.hold for existing in named):
        raise FleetError(_held(observed, existing) for existing in named)
    unheld = [existing for existing in named if existing.hold is None]
    unfit = preflight.check_hosts(fleet, observed)
    obstacles = {each.key: [*unfit.get(each.host, ()), *_obstacles(fleet, observed, each)] for each in unheld}

    keys = {existing.key for existing in named}
    services = [
        _service_plan(fleet, service, replicas, [each for each in replicas if obstacles.get(each.key) == []])
        for service, replicas in observed.by_service.items()
        if any(existing.key in keys for existing in replicas)
    ]
    possible, blocked = forecast.possible_steps(services, observed, ())
    problems = [problem for found in obstacles.values() for problem in found]
    problems += [
        why_blocked(each, observed.by_service[each.name], observed.topology.name)
        for each in services
        if each.name in blocked
    ]
    services = [replace(each, steps=tuple(s for s in each.steps if s.name in possible)) for each in services]
    return Plan(tuple(forecast.describe(each, observed) for each in services), problems=tuple(dict.fromkeys(problems)))


def not_back(plan: Plan, observed: Observed) -> Iterator[Problem]:
    """Name the restarted replicas that clients cannot reach through every balancer."""
    restarted = {step.key for step in plan.steps}
    for existing in observed.replicas:
        if existing.key in restarted and not existing.serving:
            next_step = f"see `gaudi-fleet doctor {observed.topology.name}`"
            yield Problem(str(existing.key), f"is {existing.condition}", next_step)


def _named(checkout: Fleet, observed: Observed, name: str) -> Sequence[ObservedReplica]:
    """Return the replicas that a name stands for. One that has several meanings gets the narrowest."""
    topology = observed.topology
    known: dict[str, Sequence[ObservedReplica]] = {**dict.fromkeys(checkout.services, ()), **observed.by_service}
    known |= {host: [each for each in observed.replicas if each.host == host] for host in topology.gaudi}
    known |= {existing.replica.name: [existing] for existing in observed.replicas}
    see_status = f"see `gaudi-fleet status {topology.name}`"
    if name in known and not known[name]:
        raise FleetError(Problem(name, observed.unreachable.get(name, "has no replica to restart"), see_status))
    if name in known:
        return known[name]
    if name in topology.balancers:
        what = "is a balancer, and has no engine to restart"
        raise InputError(Problem(name, what, "to restart its HAProxy by hand, hold it first"))
    raise InputError(Problem(name, "is not a service, a replica or a Gaudi host", suggest(name, known, see_status)))


def _obstacles(fleet: Fleet, observed: Observed, existing: ObservedReplica) -> Iterator[Problem]:
    """Yield why a replica must not be stopped, whatever the budget says."""
    if existing.host not in observed.surveys:
        yield Problem(existing.host, observed.unreachable[existing.host], "its replicas count as out")
        return
    disk_faults = check_disks(HostFacts(existing.host, fleet, observed))
    yield from (fault.at(existing.host) for fault in disk_faults if not fault.warning)
    if lacks_release(observed, existing.host, existing.replica.current.release):
        what = "would not start again, since its record, release, image or weights are missing or damaged"
        yield Problem(str(existing.key), what, "a deploy mends that")


def _service_plan(
    fleet: Fleet, name: str, replicas: Sequence[ObservedReplica], chosen: Sequence[ObservedReplica]
) -> ServicePlan:
    """Plan one service's restarts. The plan has no target, and so no canary, since the release does not change."""
    budget = Budget(len(replicas), max_unavailable=1, allow_downtime=False)
    if service := fleet.services.get(name):
        budget = Budget(service.replicas, service.max_unavailable, service.allow_downtime)
    steps = (ReplicaStep(StepKind.RESTART, e.host, e.replica, e.replica, repair=not e.in_use) for e in chosen)
    return ServicePlan(name, None, budget, tuple(steps), len(replicas))


def _held(observed: Observed, existing: ObservedReplica) -> Problem:
    hold = existing.hold
    assert hold is not None
    what = f"is held by {hold.owner} ({hold.reason}), and is left as it is"
    return Problem(str(existing.key), what, f"first run `gaudi-fleet unhold {observed.topology.name} {hold.name}`")
