"""From what the fleet file wants and what the hosts said, to a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gaudi_fleet.agent.model.replica import Replica
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.plan import forecast, preflight
from gaudi_fleet.plan.model import Budget, Consent, Plan, ReplicaStep, ServicePlan, Target
from gaudi_fleet.plan.observed import Observed, ReplicaKey
from gaudi_fleet.plan.placement import HostCapacity
from gaudi_fleet.plan.replica_steps import ServicePlanner
from gaudi_fleet.plan.schedule import why_blocked
from gaudi_fleet.spec.model import Fleet


def plan(
    fleet: Fleet, observed: Observed, targets: Mapping[str, Target], consent: Consent, removing: bool = True
) -> Plan:
    """A service of the fleet file that has no target is left as it is.

    Raises InputError for what only an edit or a word from the operator can settle.
    """
    _refuse_to_guess(observed)
    failures = {
        host: found
        for host, found in preflight.check_hosts(fleet, observed).items()
        if observed.topology.in_limit(host)
    }
    capacities = {
        host: HostCapacity(host, observed.surveys[host]) for host in observed.changeable if host not in failures
    }
    withheld = {
        name: problem for name, target in targets.items() if (problem := _rolled_back(target, observed, consent))
    }

    gone = [name for name in observed.by_service if name not in fleet.services] if removing else []
    services = [_removal(name, observed, capacities) for name in gone]
    drafts = _draft(
        [target for name, target in targets.items() if name not in withheld], observed, capacities, fleet.timers
    )
    services += [_service_plan(draft) for draft in drafts]

    short = [draft for draft in drafts if draft.missing > draft.displaced and not draft.limited]
    # While a host is away, what fits is placed; when all are there, the fleet file asks for too much.
    refusals = [_too_few_cards(d) for d in short if set(d.target.hosts) <= set(capacities) and not d.target.rollback]
    unasked = [
        name for name in gone if name not in consent.remove and not all(s.hold for s in observed.by_service[name])
    ]
    if refusals := [*(_unasked_removal(fleet, name, observed) for name in unasked), *refusals]:
        raise InputError(refusals)

    failures |= preflight.check_staging(fleet, observed, Plan(tuple(services)))
    possible, blocked = forecast.possible_steps(services, observed, failures)
    order = {name: index for index, name in enumerate((*fleet.services, *gone))}
    services = [_only(each, possible) for each in sorted(services, key=lambda each: order[each.name])]
    problems = (
        *(problem for found in failures.values() for problem in found),
        *(_unreachable(host, why) for host, why in observed.unreachable.items() if host not in observed.held_hosts),
        *withheld.values(),
        *map(_too_few_cards, short),
        *(_cannot_resize(draft, existing.key) for draft in drafts for existing in draft.stuck),
        *(
            why_blocked(each, observed.by_service[each.name], observed.topology.name)
            for each in services
            if each.name in blocked
        ),
    )
    planned = Plan(
        services=tuple(forecast.describe(each, observed) for each in services),
        records=_records(drafts, (host for host in capacities if host not in failures)),
        failed_hosts=frozenset(failures),
        problems=problems,
    )
    return replace(
        planned, notes=(*fleet.notes, *_strays(observed, consent), *preflight.notes(fleet, observed, planned))
    )


def _refuse_to_guess(observed: Observed) -> None:
    """With no ledger, nobody knows how many replicas are out on a host that does not answer."""
    unknown = [
        host for host in observed.topology.gaudi if host not in observed.surveys and host not in observed.held_hosts
    ]
    if unknown and observed.replicas and not observed.ledger.serial:
        next_step = "mend it, or hold it, which needs one of the `state_hosts` to answer"
        raise FleetError(
            Problem(host, "cannot be reached, and no ledger says what runs there", next_step) for host in unknown
        )


def _draft(
    targets: Iterable[Target], observed: Observed, capacities: Mapping[str, HostCapacity], timers: Timers
) -> list[ServicePlanner]:
    # Large replicas first, then those with little choice: small ones fit into whatever is left.
    ranked = sorted(targets, key=lambda target: (-target.release.cards, len(target.hosts)))
    drafts = [ServicePlanner(target, observed, capacities, timers) for target in ranked]
    # Growing comes twice: before upgrades take the spare cards, and after they have freed some.
    for phase in (
        ServicePlanner.shrink,
        ServicePlanner.repair,
        ServicePlanner.grow,
        ServicePlanner.upgrade,
        ServicePlanner.grow,
    ):
        for draft in drafts:
            phase(draft)
    return drafts


def _service_plan(draft: ServicePlanner) -> ServicePlan:
    service, notes = draft.target.service, []
    if draft.missing and draft.limited:
        notes.append(f"{draft.missing} more are left for hosts outside --limit")
    elif 0 < draft.missing <= draft.displaced:
        notes.append(f"{draft.missing} of a held host's replicas find no cards elsewhere")
    budget = Budget(service.replicas, service.max_unavailable, service.allow_downtime)
    return ServicePlan(service.name, draft.target, budget, tuple(draft.steps), len(draft.all), notes=tuple(notes))


def _removal(name: str, observed: Observed, capacities: Mapping[str, HostCapacity]) -> ServicePlan:
    replicas = observed.by_service[name]
    steps = [
        ReplicaStep(StepKind.REMOVE, existing.host, existing.replica, None)
        for existing in replicas
        if existing.host in capacities and not existing.hold
    ]
    for step in steps:
        capacities[step.host].release(step.replica.current.modules, step.name)
    return ServicePlan(name, None, Budget(0, len(replicas), allow_downtime=True), tuple(steps), len(replicas))


def _only(service: ServicePlan, possible: set[str]) -> ServicePlan:
    dropped = ", ".join(step.replica.name for step in service.steps if step.name not in possible)
    notes = (*service.notes, f"not in this run, for the problems below: {dropped}") if dropped else service.notes
    return replace(service, steps=tuple(step for step in service.steps if step.name in possible), notes=notes)


def _records(drafts: Sequence[ServicePlanner], hosts: Iterable[str]) -> dict[str, tuple[Replica, ...]]:
    found: dict[str, tuple[Replica, ...]] = dict.fromkeys(hosts, ())
    for draft in drafts:
        for existing in draft.all:
            if existing.host in found and (record := draft.record(existing.replica)) != existing.replica:
                found[existing.host] += (record,)
    return {host: records for host, records in found.items() if records}


def _rolled_back(target: Target, observed: Observed, consent: Consent) -> Problem | None:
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


def _too_few_cards(draft: ServicePlanner) -> Problem:
    if draft.target.rollback:
        names = ", ".join(str(existing.key) for existing in draft.moving)
        what = f"{names} cannot go back: their hosts lack the previous release, and the others have no free cards"
        return Problem(draft.target.service.name, what, "hold them, or name that release in the fleet file and deploy")
    cards = draft.target.release.cards
    free = sum(len(draft.capacities[host].free) for host in draft.target.hosts if host in draft.capacities)
    scattered = f", but not in aligned groups of {cards}" if free >= cards else ""
    return Problem(
        draft.target.service.where,
        f"{draft.target.service.name} needs {count(draft.missing * cards, 'card')} for "
        f"{count(draft.missing, 'more replica')}, "
        f"and {free} are free on the hosts that it can use{scattered}",
        "add a host, or lower `replicas`",
    )


def _cannot_resize(draft: ServicePlanner, replica: ReplicaKey) -> Problem:
    cards = draft.target.release.cards
    return Problem(str(replica), f"no aligned group of {cards} cards is free here", "lower `replicas` first")


def _unasked_removal(fleet: Fleet, name: str, observed: Observed) -> Problem:
    what = f"the service {name} is no longer in this file, and has {count(len(observed.by_service[name]), 'replica')}"
    return Problem(str(fleet.path), what, f"put it back, or remove it with `--data remove={name}`")


def _unreachable(host: str, why: str) -> Problem:
    return Problem(host, why, "it is left as it is, and any replica on it counts as out")


def _strays(observed: Observed, consent: Consent) -> Iterator[str]:
    for host in sorted({existing.host for existing in observed.strays} - consent.forget):
        names = ", ".join(existing.replica.name for existing in observed.strays if existing.host == host)
        yield (
            f"{host} has left the inventory with {names} on it, which may still run, and serves until made up for; "
            f"put it back to have them removed, or say `--data forget={host}`"
        )
