"""Plans which replicas a deploy adds, replaces or removes, by comparing what each service should run and does run."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gaudi_fleet.agent.model.replica import Replica
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.plan import canary_steps, forecast, preflight, suspect_cards, trials
from gaudi_fleet.plan.model import Budget, Consent, Plan, ReplicaStep, ServicePlan, Target, Trial
from gaudi_fleet.plan.observed import Observed, ReplicaKey
from gaudi_fleet.plan.placement import HostCapacity
from gaudi_fleet.plan.replica_steps import ServicePlanner
from gaudi_fleet.plan.schedule import why_blocked
from gaudi_fleet.plan.standby import with_standby
from gaudi_fleet.spec.model import Fleet


def plan(
    fleet: Fleet,
    observed: Observed,
    targets: Mapping[str, Target],
    consent: Consent,
    removing: bool = True,
    unsuited: Collection[ReplicaKey] = (),
) -> Plan:
    """Plan all services together, since they share the hosts' cards. A service with no target is left as it is.

    With `removing`, services that are no longer in the fleet file are removed. The `unsuited` replicas cannot run on
    the driver that their hosts are to get. Raises InputError for what only an edit of the fleet file or the operator's
    consent can settle.
    """
    refuse_to_guess(observed)
    failures = {
        host: found
        for host, found in preflight.check_hosts(fleet, observed).items()
        if observed.topology.in_limit(host)
    }
    capacities = suspect_cards.capacities(observed, without=failures)
    withheld = {
        name: problem for name, target in targets.items() if (problem := _rolled_back(target, observed, consent))
    }

    gone = [name for name in observed.by_service if name not in fleet.services] if removing else []
    services = [_removal(name, observed, capacities) for name in gone]
    withheld |= {name: problem for name in targets if (problem := _rename_must_wait(name, observed))}
    permitted = [target for name, target in targets.items() if name not in withheld]
    planners = _plan_services(permitted, observed, capacities, fleet.timers, unsuited)
    services += [_service_plan(planner) for planner in planners]

    short = [planner for planner in planners if planner.missing > planner.displaced and not planner.limited]
    # While a host is unusable, what fits is placed. If all are usable, the fleet file asks for too much.
    refusals = [
        _too_few_cards(each) for each in short if set(each.target.hosts) <= set(capacities) and not each.target.rollback
    ]
    not_permitted = [
        name for name in gone if name not in consent.remove and not all(each.hold for each in observed.by_service[name])
    ]
    refusals += trials.hasty_checks(fleet, observed)
    refusals += canary_steps.bypassed(services, observed)
    if refusals := [*(_removal_not_permitted(fleet, name, observed) for name in not_permitted), *refusals]:
        raise InputError(refusals)

    failures = _stranded(unsuited, Plan(tuple(services))) | failures
    failures |= preflight.check_staging(fleet, observed, Plan(tuple(services)))
    services, kept_waiting = canary_steps.arrange(services, observed, failures)
    possible, blocked = forecast.possible_steps(services, observed, failures)
    order = {name: index for index, name in enumerate((*fleet.services, *gone))}
    services = [_only(each, possible) for each in sorted(services, key=lambda each: order[each.name])]
    problems = (
        *(problem for found in failures.values() for problem in found),
        *(_unreachable(host, why) for host, why in observed.unreachable.items() if host not in observed.held_hosts),
        *withheld.values(),
        *kept_waiting,
        *map(_too_few_cards, short),
        *(problem for each in planners for problem in trials.short_start_timeouts(each.target, each.replicas)),
        *(_cannot_resize(planner, existing.key) for planner in planners for existing in planner.stuck),
        *(
            why_blocked(each, observed.by_service[each.name], observed.topology.name)
            for each in services
            if each.name in blocked
        ),
    )
    usable = [host for host in capacities if host not in failures]
    on_trial = {planner.target.service.name: _trial(planner, usable) for planner in planners}
    forecasts = [
        trials.with_forecast(replace(forecast.describe(each, observed), trial=on_trial.get(each.name)), observed)
        for each in services
    ]
    planned = Plan(
        services=tuple(service for service, _ in forecasts),
        records=_records(planners, usable),
        failed_hosts=frozenset(failures),
        problems=(*problems, *(problem for _, problem in forecasts if problem)),
    )
    planned = with_standby(fleet, observed, planned)
    return replace(
        planned,
        notes=(*fleet.notes, *_notes_on_departed_hosts(observed, consent), *preflight.notes(fleet, observed, planned)),
    )


def refuse_to_guess(observed: Observed) -> None:
    """Refuse to plan if a host is unreachable and there is no ledger to say how many replicas are down with it."""
    unknown = [
        host for host in observed.topology.gaudi if host not in observed.surveys and host not in observed.held_hosts
    ]
    if unknown and observed.replicas and not observed.ledger.serial:
        next_step = "repair it, or hold it, which needs one of the `state_hosts` to answer"
        raise FleetError(
            Problem(host, "cannot be reached, and no ledger says what runs there", next_step) for host in unknown
        )


def _plan_services(
    targets: Iterable[Target],
    observed: Observed,
    capacities: Mapping[str, HostCapacity],
    timers: Timers,
    unsuited: Collection[ReplicaKey],
) -> list[ServicePlanner]:
    """Run each phase of planning for all services before the next, so that cards which one frees can go to another."""
    # Large replicas go first, then those with few hosts to choose from, since small ones fit into whatever is left.
    ranked = sorted(targets, key=lambda target: (-target.release.cards, len(target.hosts)))
    planners = [ServicePlanner(target, observed, capacities, timers, unsuited) for target in ranked]
    # Services grow before upgrades take the spare cards, and again after each phase that may have freed some.
    for phase in (
        ServicePlanner.shrink,
        ServicePlanner.repair,
        ServicePlanner.grow,
        ServicePlanner.upgrade,
        ServicePlanner.grow,
        ServicePlanner.rescue,
        ServicePlanner.grow,
    ):
        for planner in planners:
            phase(planner)
    return planners


def _service_plan(planner: ServicePlanner) -> ServicePlan:
    service, notes = planner.target.service, [*planner.notes]
    if planner.missing and planner.limited:
        notes.append(f"{planner.missing} more are left for hosts outside --limit")
    elif 0 < planner.missing <= planner.displaced:
        notes.append(f"{planner.missing} of a held host's replicas find no cards elsewhere")
    budget = Budget(service.replicas, service.max_unavailable, service.allow_downtime)
    return ServicePlan(
        service.name, planner.target, budget, tuple(planner.steps), len(planner.replicas), notes=tuple(notes)
    )


def _removal(name: str, observed: Observed, capacities: Mapping[str, HostCapacity]) -> ServicePlan:
    """Plan the removal of a service that is no longer in the fleet file. Its held replicas stay."""
    replicas = observed.by_service[name]
    steps = [
        ReplicaStep(StepKind.REMOVE, existing.host, existing.replica, None)
        for existing in replicas
        if existing.host in capacities and not existing.hold
    ]
    for step in steps:
        capacities[step.host].release(step.replica.current.modules, step.name)
    return ServicePlan(name, None, Budget(0, len(replicas), allow_downtime=True), tuple(steps), len(replicas))


def _stranded(unsuited: Collection[ReplicaKey], planned: Plan) -> dict[str, list[Problem]]:
    """Return the hosts on which a replica would restart after a driver change with an image unfit for that driver."""
    found: dict[str, list[Problem]] = {}
    for host, name in sorted(set(unsuited).difference(step.key for step in planned.steps if step.with_driver)):
        what = f"the driver stays as it is: the image of {name} does not suit the new one, and is not replaced in place"
        next_step = "end its hold, or deploy its removal, move or change of size before the change of driver"
        found.setdefault(host, []).append(Problem(host, what, next_step))
    return found


def _only(service: ServicePlan, possible: set[str]) -> ServicePlan:
    """Keep only the possible steps of a service, and add a note that names the others."""
    dropped = ", ".join(step.replica.name for step in service.steps if step.name not in possible)
    notes = (*service.notes, f"not in this run, for the problems below: {dropped}") if dropped else service.notes
    steps = tuple(step for step in service.steps if step.name in possible)
    canary = service.canary if service.canary and service.canary.after <= possible else None
    return replace(service, steps=steps, notes=notes, canary=canary)


def _records(planners: Sequence[ServicePlanner], hosts: Iterable[str]) -> dict[str, tuple[Replica, ...]]:
    """Return, for each of these hosts, the replica records whose settings change with no restart and no trial."""
    found: dict[str, tuple[Replica, ...]] = dict.fromkeys(hosts, ())
    for planner in planners:
        for existing in planner.replicas:
            record = trials.cautious(existing.replica, planner.record(existing.replica))
            if existing.host in found and record != existing.replica:
                found[existing.host] += (record,)
    return {host: records for host, records in found.items() if records}


def _trial(planner: ServicePlanner, hosts: Container[str]) -> Trial | None:
    """Return the trial that a service's new settings need, if a serving replica can take it.

    Otherwise a replica gets them when a step next starts or probes it, or in a later run.
    """
    wanted = ((each, planner.record(each.replica)) for each in planner.replicas if each.host in hosts)
    trial = Trial({each.key: record for each, record in wanted if trials.cautious(each.replica, record) != record})
    return trial if trials.candidates(trial, planner.replicas) else None


def _rolled_back(target: Target, observed: Observed, consent: Consent) -> Problem | None:
    """Return a problem if the fleet file still names the release that a rollback took away."""
    name = target.service.name
    currents = [existing.replica.current for existing in observed.by_service.get(name, ())]
    newest = max(currents, key=lambda current: current.since, default=None)
    if newest is None or newest.instead_of != target.release.id or name in consent.insist:
        return None
    return Problem(
        target.service.where,
        f"{name} was rolled back to {newest.label} and stays there: the fleet file still names the bad release",
        f"change the file, or insist with `--data insist={name}`",
    )


def _rename_must_wait(name: str, observed: Observed) -> Problem | None:
    """Return a problem if a rename must wait, because an unreachable balancer would not know the new replicas."""
    silent = sorted(set(observed.topology.balancers) - observed.surveys.keys() - observed.held_hosts)
    if not (silent and any(existing.is_inherited for existing in observed.by_service.get(name, ()))):
        return None
    what = f"is not renamed, since {', '.join(silent)} cannot be reached to add the new replicas"
    return Problem(name, what, "repair that balancer, or hold it")


def _too_few_cards(planner: ServicePlanner) -> Problem:
    if planner.target.rollback:
        names = ", ".join(str(existing.key) for existing in planner.moving)
        what = f"{names} cannot go back: their hosts lack the previous release, and the others have no free cards"
        return Problem(
            planner.target.service.name, what, "hold them, or name that release in the fleet file and deploy"
        )
    cards = planner.target.release.cards
    free = sum(len(planner.capacities[host].free) for host in planner.target.hosts if host in planner.capacities)
    scattered = f", but not in aligned groups of {cards}" if free >= cards else ""
    return Problem(
        planner.target.service.where,
        f"{planner.target.service.name} needs {count(planner.missing * cards, 'card')} for "
        f"{count(planner.missing, 'more replica')}, "
        f"and {free} are free on the hosts that it can use{scattered}",
        "add a host, or lower `replicas`",
    )


def _cannot_resize(planner: ServicePlanner, replica: ReplicaKey) -> Problem:
    cards = planner.target.release.cards
    return Problem(str(replica), f"no aligned group of {cards} cards is free here", "lower `replicas` first")


def _removal_not_permitted(fleet: Fleet, name: str, observed: Observed) -> Problem:
    what = f"the service {name} is no longer in this file, and has {count(len(observed.by_service[name]), 'replica')}"
    return Problem(str(fleet.path), what, f"put it back, or remove or rename it with `--data remove={name}`")


def _unreachable(host: str, why: str) -> Problem:
    return Problem(host, why, "it is left as it is, and any replica on it counts as out")


def _notes_on_departed_hosts(observed: Observed, consent: Consent) -> Iterator[str]:
    for host in sorted({existing.host for existing in observed.departed} - consent.forget):
        names = ", ".join(existing.replica.name for existing in observed.departed if existing.host == host)
        yield (
            f"{host} has left the inventory with {names} on it, which may still run, and serves until replaced; "
            f"put it back to have them removed, or say `--data forget={host}`"
        )
