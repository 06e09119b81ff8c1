"""Plans the replicas that `gaudi-fleet heal` starts in place of a lost host's, and the clean-up when that host returns.

These substitutes run only the release that their service is running. Nothing is upgraded, and a service that has lost
no host is left alone. So `heal` can neither begin nor finish an operator's rolling update.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from gaudi_fleet.agent.model.absence import Absence, OutageStage
from gaudi_fleet.agent.model.applied import Blueprint
from gaudi_fleet.agent.model.replica import Assignment
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import canaries, deployed, preflight, stale_balancers, suspect_cards
from gaudi_fleet.plan.backends import backends
from gaudi_fleet.plan.host_files import missing_holds
from gaudi_fleet.plan.lost_hosts import under_way
from gaudi_fleet.plan.model import Budget, Consent, Plan, ReplicaStep, ServicePlan, Target
from gaudi_fleet.plan.observed import Observed, ObservedReplica, replica_number
from gaudi_fleet.plan.proposal import Proposal, with_host_work
from gaudi_fleet.plan.replica_steps import ServicePlanner
from gaudi_fleet.plan.standby import is_staged
from gaudi_fleet.plan.targets import hosts_of
from gaudi_fleet.render import haproxy
from gaudi_fleet.render.haproxy import Credentials
from gaudi_fleet.spec.model import Fleet, Service

T = TypeVar("T")


def plan(
    fleet: Fleet,
    observed: Observed,
    blueprints: Mapping[str, Blueprint],
    avoid: Collection[str] = (),
    tried: Collection[tuple[str, str]] = (),
) -> Plan:
    """Plan the next steps for the lost and returning hosts that the ledger records.

    No substitute goes to the hosts to `avoid`, and no step is repeated whose kind and name have been `tried`. Surplus
    replicas are removed only when there is nothing left to start, so the caller plans again until there are no steps.
    """
    targets = [target for name in missing(fleet, observed) if (target := _target(fleet, observed, name, blueprints))]
    unfit = {*avoid, *preflight.check_hosts(fleet, observed)}
    while True:
        planned = _with_substitutes(fleet, observed, targets, unfit)
        if not (faulty := preflight.check_staging(fleet, observed, planned)):
            break
        unfit |= set(faulty)
    services = {each.name: each for each in planned.services if each.steps}
    for name in _affected(fleet, observed):
        for steps in (_readmissions(observed, name), _surplus(fleet, observed, name)):
            if untried := [step for step in steps if (step.kind.value, step.name) not in tried]:
                services.setdefault(name, _service_plan(fleet.services[name], observed, None, untried))
    problems = () if services else tuple(_shortfalls(fleet, observed, blueprints))
    return Plan(tuple(services.values()), problems=problems)


def propose(fleet: Fleet, observed: Observed, plan: Plan, credentials: Credentials, agent: str) -> Proposal:
    """Add the host work that the steps need, as in a rollback.

    Only a host with a step is staged, repaired or updated.
    """
    whole = with_host_work(
        fleet, observed, plan, Consent(), revisions={}, credentials=credentials, agent=agent, setup=None
    )
    untouchable, asked = untouchable_balancers(observed), observed.ledger.deployed
    wanted = haproxy.configuration(fleet, backends(fleet, observed, plan.steps), credentials)

    def only_with_steps(work: Mapping[str, T]) -> dict[str, T]:
        return {host: each for host, each in work.items() if host in plan.hosts_with_steps}

    return replace(
        whole,
        plan=replace(whole.plan, problems=(*whole.plan.problems, *untouchable.values())),
        repairs=only_with_steps(whole.repairs),
        images=only_with_steps(whole.images),
        weights=only_with_steps(whole.weights),
        releases=only_with_steps(whole.releases),
        units=only_with_steps(whole.units),
        balancers=whole.balancers.difference(untouchable),
        balancing=wanted.description if asked and asked.front == wanted.front else observed.ledger.balancing,
    )


def untouchable_balancers(observed: Observed) -> dict[str, Problem]:
    """Return the balancers that answer, but do not run what was deployed. Only a deploy may change that."""
    applied, found = observed.ledger.applied, {}
    for host in observed.balancers_to_configure:
        balancer = observed.running_balancers.get(host)
        if not (applied and balancer and str(balancer.loaded).startswith(applied.front)):
            found[host] = Problem(host, "does not run what was deployed, so heal leaves it as it is", "deploy")
    return found


def is_at_rest(fleet: Fleet, observed: Observed) -> bool:
    """Whether a quick reading shows that the lost hosts have been made up for, so that no survey is needed."""
    returning = any(absence.standing is OutageStage.RETURNING for absence in under_way(observed))
    unheard_of = any(existing.cut_off for existing in observed.replicas) or any(stale_balancers.problems(observed))
    return not (returning or unheard_of or missing(fleet, observed) or missing_holds(observed))


def missing(fleet: Fleet, observed: Observed) -> dict[str, int]:
    """Return how many substitutes each service still needs, to have what it had and no more than was deployed."""
    found = {}
    for name in _affected(fleet, observed):
        extra = {each.replica.name for each in observed.by_service.get(name, ()) if canaries.is_extra(each)}
        had = max(len({*absence.replicas.get(name, ())} - extra) for absence in under_way(observed))
        found[name] = min(had, fleet.services[name].replicas) - len(_unheld(observed, name))
    return {name: number for name, number in found.items() if number > 0}


def running(observed: Observed, service: str) -> Assignment | None:
    """Return the release assignment for a service's substitutes.

    Replicas held by `heal` count, those held by hand not.
    """
    applied, replicas = observed.ledger.applied, observed.by_service.get(service, ())
    recorded = applied.running.get(service) if applied else None
    counted = [each for each in replicas if each.hold is None or (each.hold.by_heal and _may_run(each, recorded))]
    return deployed.running(recorded, counted)


def outdated(fleet: Fleet, observed: Observed, host: str) -> list[ReplicaStep]:
    """Return steps that remove a held host's replicas which later deploys have made obsolete, before its hold ends."""

    def is_wanted(existing: ObservedReplica) -> bool:
        name = existing.service
        if name not in fleet.services or host not in hosts_of(fleet.services[name], observed.topology):
            return False
        in_use = [running(observed, name), *(each.replica.current for each in _unheld(observed, name))]
        in_use += (each.replica.current for each in canaries.among(observed.by_service[name]))
        return fleet.services[name].replicas > 0 and any(each and _may_run(existing, each) for each in in_use)

    by_a_person = {hold.replica for hold in observed.holds if hold.host == host}
    return [
        ReplicaStep(StepKind.REMOVE, host, each.replica, None)
        for each in observed.replicas
        if each.host == host and each.replica.name not in by_a_person and not is_wanted(each)
    ]


def is_over(fleet: Fleet, observed: Observed, absence: Absence) -> bool:
    """Whether a host has returned, and none of its services has a replica left to add or remove because of that."""
    if absence.standing is not OutageStage.RETURNING or absence.host not in observed.surveys:
        return False
    if not _all_balancers_listen(observed):
        return False
    if any(name in absence.replicas for name in missing(fleet, observed) if _is_alone(observed, absence, name)):
        return False
    return not any(_spare(fleet, observed, name, [absence]) for name in absence.replicas if name in fleet.services)


def _shortfalls(fleet: Fleet, observed: Observed, blueprints: Mapping[str, Blueprint]) -> Iterator[Problem]:
    """Yield a problem for each service that still lacks replicas which `plan` could not place."""
    for name, number in missing(fleet, observed).items():
        lacks = f"needs a substitute for {count(number, 'replica')}"
        target = _target(fleet, observed, name, blueprints)
        if target is None or not target.hosts:
            yield Problem(name, f"{lacks}, and no host that answers has its release", "deploy")
        else:
            what = f"{lacks}, and no sound host that it may use has {count(target.release.cards, 'spare card')}"
            yield Problem(name, what, "repair the lost host, or add one and deploy")


def _all_balancers_listen(observed: Observed) -> bool:
    """Whether every balancer can be told of a change, apart from held ones, which have no clients."""
    deaf = {*observed.unreachable, *untouchable_balancers(observed)} - observed.held_hosts
    return deaf.isdisjoint(observed.topology.balancers)


def _returning(observed: Observed, service: str) -> list[Absence]:
    return [each for each in under_way(observed) if each.standing is OutageStage.RETURNING and service in each.replicas]


def _is_alone(observed: Observed, absence: Absence, service: str) -> bool:
    return not any(service in other.replicas for other in under_way(observed) if other.host != absence.host)


def _affected(fleet: Fleet, observed: Observed) -> list[str]:
    return [name for name in fleet.services if any(name in absence.replicas for absence in under_way(observed))]


def _unheld(observed: Observed, service: str) -> list[ObservedReplica]:
    """Return the replicas that count towards a service's size."""
    return [each for each in observed.by_service.get(service, ()) if each.hold is None and not canaries.is_extra(each)]


def _may_run(existing: ObservedReplica, assignment: Assignment | None) -> bool:
    return assignment is None or existing.replica.current.release == assignment.release


def _target(fleet: Fleet, observed: Observed, name: str, blueprints: Mapping[str, Blueprint]) -> Target | None:
    """Return a target for the release that is running. With no blueprint, only hosts that have it staged will do."""
    service, assignment = fleet.services[name], running(observed, name)
    if assignment is None:
        return None
    hosts = tuple(host for host in hosts_of(service, observed.topology) if host in observed.surveys)
    if blueprint := blueprints.get(assignment.release):
        revision = observed.ledger.revisions.get(name)
        size = revision.size if revision and revision.commit == blueprint.release.commit else 0
        return Target(deployed.with_release_of(blueprint, service), blueprint.release, assignment, hosts, size)
    if (release := observed.releases.get(assignment.release)) is None:
        return None
    target = Target(service, release, assignment, (), rollback=True)  # `service` may describe another release.
    return replace(target, hosts=tuple(host for host in hosts if is_staged(observed.surveys[host], target)))


def _with_substitutes(fleet: Fleet, observed: Observed, targets: Sequence[Target], unfit: Collection[str]) -> Plan:
    """Place the substitutes as a deploy places new replicas, but first on hosts that have nothing to download."""
    capacities = suspect_cards.capacities(observed, without=unfit)
    planners = []
    for target in sorted(targets, key=lambda target: (-target.release.cards, len(target.hosts))):
        planners.append(ServicePlanner(target, observed, {}, fleet.timers))
        planners[-1].missing, planners[-1].moving = missing(fleet, observed)[target.service.name], []
    for staged_only in (True, False):
        for planner in planners:
            planner.capacities = {
                host: capacity
                for host, capacity in capacities.items()
                if not staged_only or is_staged(observed.surveys[host], planner.target)
            }
            planner.grow()
    return Plan(
        tuple(
            _service_plan(each.target.service, observed, each.target, [_as_sibling(observed, s) for s in each.steps])
            for each in planners
        )
    )


def _as_sibling(observed: Observed, step: ReplicaStep) -> ReplicaStep:
    """Give a substitute the settings and previous release of an existing replica that runs the same release."""
    assert step.new is not None
    new = replace(step.new, previous=None, must_pass=(), baseline=None)
    replicas = observed.by_service.get(step.service, ())
    siblings = [each for each in replicas if _may_run(each, new.current)]
    if model := max(siblings, key=lambda each: (each.hold is None, each.replica.current.since), default=None):
        # A rollback takes away the release of the newest replica, so where there are two, a substitute is no newer.
        current = replace(new.current, since=model.replica.current.since if len(siblings) < len(replicas) else 0)
        settings = replace(model.replica, current=current, must_pass=(), baseline=None)
        new = replace(settings, name=new.name, service=new.service, slot=new.slot)
    return replace(step, new=new)


def _readmissions(observed: Observed, service: str) -> list[ReplicaStep]:
    hosts = {each.host for each in _returning(observed, service)}.intersection(observed.surveys)
    return [
        ReplicaStep(StepKind.RESUME, each.host, each.replica, each.replica, repair=True)
        for each in observed.by_service.get(service, ())
        if each.host in hosts and each.hold is None and not each.serving
    ]


def _spare(fleet: Fleet, observed: Observed, service: str, returned: Sequence[Absence]) -> list[ObservedReplica]:
    """Return the replicas that are surplus now that these hosts have returned.

    Those that do not serve are chosen first, then substitutes, and then the returned hosts' own.
    """
    unheld, hosts = _unheld(observed, service), {absence.host for absence in returned}

    def is_substitute(existing: ObservedReplica) -> bool:
        return any(existing.replica.name not in absence.replicas[service] for absence in returned)

    ours = [each for each in unheld if each.host in hosts or is_substitute(each)]
    ranked = sorted(ours, key=lambda each: (each.serving, not is_substitute(each), -replica_number(each.replica.name)))
    return ranked[: max(len(unheld) - fleet.services[service].replicas, 0)]


def _surplus(fleet: Fleet, observed: Observed, service: str) -> list[ReplicaStep]:
    """Return steps that remove surplus replicas, as far as the deployed number of replicas goes on serving."""
    if not _all_balancers_listen(observed):
        return []  # A balancer that cannot be told may know only the replicas that would go.
    to_spare = sum(each.serving for each in _unheld(observed, service)) - fleet.services[service].replicas
    steps = []
    for existing in _spare(fleet, observed, service, _returning(observed, service)):
        to_spare -= existing.serving
        if existing.host in observed.surveys and to_spare >= 0:
            steps.append(ReplicaStep(StepKind.REMOVE, existing.host, existing.replica, None))
    return steps


def _service_plan(
    service: Service, observed: Observed, target: Target | None, steps: Sequence[ReplicaStep]
) -> ServicePlan:
    budget = Budget(service.replicas, max_unavailable=0, allow_downtime=False)
    return ServicePlan(service.name, target, budget, tuple(steps), len(observed.by_service.get(service.name, ())))
