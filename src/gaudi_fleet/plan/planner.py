"""From what the fleet file wants and what the hosts said, to a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gaudi_fleet.agent.model import Replica
from gaudi_fleet.agent.swap import Kind
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.plan import checks, forecast
from gaudi_fleet.plan.model import Budget, Plan, ServicePlan, Step, Target, Words
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.placement import Room
from gaudi_fleet.plan.schedule import why_blocked
from gaudi_fleet.plan.steps import Draft
from gaudi_fleet.spec.model import Fleet


def plan(fleet: Fleet, observed: Observed, targets: Mapping[str, Target], words: Words, removing: bool = True) -> Plan:
    """A service of the fleet file that has no target is left as it is.

    Raises InputError for what only an edit or a word from the operator can settle.
    """
    failures = checks.check_hosts(observed)
    usable = [
        h for h in observed.site.gaudi if h in observed.surveys and h not in failures and h not in observed.held_hosts
    ]
    rooms = {host: Room(host, observed.surveys[host]) for host in usable}
    problems = [
        _unreachable(host, why) for host, why in observed.unreachable.items() if host not in observed.held_hosts
    ]

    gone = [name for name in observed.by_service if name not in fleet.services] if removing else []
    services = [_removal(name, observed, rooms) for name in gone]
    refusals = [_unasked_removal(fleet, name, observed) for name in gone if name not in words.remove]

    drafts = []
    # Large replicas first, then those with little choice: small ones fit into whatever is left.
    for target in sorted(targets.values(), key=lambda target: (-target.release.cards, len(target.hosts))):
        if problem := _rolled_back(target, observed, words):
            problems.append(problem)
        else:
            drafts.append(Draft(target, observed, rooms, fleet.timers))
    # Growing comes twice: before upgrades take the spare cards, and after they have freed some.
    for phase in (Draft.shrink, Draft.repair, Draft.grow, Draft.upgrade, Draft.grow):
        for draft in drafts:
            phase(draft)

    for draft in drafts:
        service = draft.target.service
        budget = Budget(service.replicas, service.max_unavailable, service.allow_downtime)
        notes = [f"{draft.missing} of a held host's replicas find no cards elsewhere"] if draft.missing else []
        if draft.missing > draft.displaced:
            all_there = set(draft.target.hosts) <= set(rooms) and not draft.target.rollback
            (refusals if all_there else problems).append(_too_few_cards(draft))
            notes = []
        problems += [_cannot_resize(draft, seen.host, seen.replica.name) for seen in draft.stuck]
        services.append(
            ServicePlan(service.name, draft.target, budget, tuple(draft.steps), len(draft.all), notes=tuple(notes))
        )
    if refusals:
        raise InputError(refusals)

    services = _without(
        services,
        (step for each in services for step in each.steps if not observed.site.in_limit(step.host)),
        "outside --limit, and left for another run",
    )
    failures |= checks.check_staging(fleet, observed, Plan(tuple(services)))
    services = _without(services, (step for each in services for step in each.steps if step.host in failures))
    for each in list(services):
        if blocked := forecast.blocked_steps(each, observed):
            problems.append(why_blocked(each, observed.by_service.get(each.name, []), observed.site.name))
            services = _without(services, blocked)

    order = {name: index for index, name in enumerate((*fleet.services, *gone))}
    return Plan(
        services=tuple(
            forecast.describe(each, observed) for each in sorted(services, key=lambda each: order[each.name])
        ),
        records=_records(drafts, (host for host in rooms if host not in failures and observed.site.in_limit(host))),
        failed_hosts=frozenset(failures),
        problems=(
            *(problem for host, found in failures.items() if observed.site.in_limit(host) for problem in found),
            *problems,
        ),
        notes=(*fleet.notes, *_strays(observed, words)),
    )


def _removal(name: str, observed: Observed, rooms: Mapping[str, Room]) -> ServicePlan:
    replicas = observed.by_service[name]
    steps = [
        Step(Kind.REMOVE, seen.host, seen.replica, None) for seen in replicas if seen.host in rooms and not seen.hold
    ]
    for step in steps:
        rooms[step.host].release(step.replica.current.modules, step.name)
    return ServicePlan(name, None, Budget(0, len(replicas), allow_downtime=True), tuple(steps), len(replicas))


def _without(services: Sequence[ServicePlan], steps: Iterable[Step], why: str = "") -> list[ServicePlan]:
    """Drops these steps, and those that wait for them."""
    dropped = {step.name for step in steps}
    rest = [step for service in services for step in service.steps]
    while more := {step.name for step in rest if step.after & dropped} - dropped:
        dropped |= more

    def thinned(service: ServicePlan) -> ServicePlan:
        lost = [step.replica.name for step in service.steps if step.name in dropped]
        note = (f"{why or 'not in this run, for the problems below'}: {', '.join(lost)}",) if lost else ()
        return replace(
            service, steps=tuple(s for s in service.steps if s.name not in dropped), notes=service.notes + note
        )

    return [thinned(service) for service in services]


def _records(drafts: Sequence[Draft], hosts: Iterable[str]) -> dict[str, tuple[Replica, ...]]:
    found: dict[str, tuple[Replica, ...]] = dict.fromkeys(hosts, ())
    for draft in drafts:
        for seen in draft.all:
            if seen.host in found and (record := draft.record(seen.replica)) != seen.replica:
                found[seen.host] += (record,)
    return {host: records for host, records in found.items() if records}


def _rolled_back(target: Target, observed: Observed, words: Words) -> Problem | None:
    name = target.service.name
    currents = [seen.replica.current for seen in observed.by_service.get(name, ())]
    newest = max(currents, key=lambda current: current.since, default=None)
    if newest is None or newest.instead_of != target.release.id or name in words.insist:
        return None
    return Problem(
        target.service.where,
        f"{name} was rolled back to {newest.label} and stays there: the fleet file still names the bad release",
        f"change the file, or insist with `--data insist={name}`",
    )


def _too_few_cards(draft: Draft) -> Problem:
    cards = draft.target.release.cards
    free = sum(len(draft.rooms[host].free) for host in draft.target.hosts if host in draft.rooms)
    scattered = f", but not in aligned groups of {cards}" if free >= cards else ""
    where = "the hosts that have its previous release" if draft.target.rollback else "the hosts that it can use"
    return Problem(
        draft.target.service.where,
        f"{draft.missing} more replicas of {draft.target.service.name} need {draft.missing * cards} cards, "
        f"and {free} are free on {where}{scattered}",
        "add a host, or lower `replicas`",
    )


def _cannot_resize(draft: Draft, host: str, replica: str) -> Problem:
    cards = draft.target.release.cards
    return Problem(f"{host} {replica}", f"no aligned group of {cards} cards is free here", "lower `replicas` first")


def _unasked_removal(fleet: Fleet, name: str, observed: Observed) -> Problem:
    what = f"the service {name} is no longer in this file, and has {len(observed.by_service[name])} replicas"
    return Problem(str(fleet.path), what, f"put it back, or remove it with `--data remove={name}`")


def _unreachable(host: str, why: str) -> Problem:
    return Problem(host, why, "it is left as it is, and any replica on it counts as out")


def _strays(observed: Observed, words: Words) -> Iterator[str]:
    for host in sorted({seen.host for seen in observed.strays} - words.forget):
        names = ", ".join(seen.replica.name for seen in observed.strays if seen.host == host)
        yield (
            f"{host} has left the inventory with {names} on it, which may still run and will get no traffic; "
            f"put it back to have them removed, or say `--data forget={host}`"
        )
