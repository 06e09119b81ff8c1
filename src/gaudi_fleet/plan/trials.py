"""Plans the trial of changed probes (health checks) or timers on one serving engine, before all replicas get them.

A wrong setting could take every replica out of traffic. These settings change with no restart, so no canary tests them.
A trial's result does not change the health that the replica reports to the load balancers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gaudi_fleet.agent.model.probes import Choice, Mode, Suite
from gaudi_fleet.agent.model.replica import Replica
from gaudi_fleet.agent.model.swap import TrialOrder
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.agent.text import duration
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.model import Budget, ServicePlan, Target, Trial
from gaudi_fleet.plan.observed import Observed, ObservedReplica
from gaudi_fleet.spec.model import Fleet, Service
from gaudi_fleet.spec.probe_traits import can_crash, is_default, needs_idle_engine

# Every balancer gets these at once. With less, a gate that is merely busy fails its checks, and so do all the others.
SHORTEST = {"check_interval": 0.05, "check_timeout": 0.5}


def untried_probes(old: Suite, new: Suite) -> tuple[Choice, ...]:
    """Return the probes that are new, that have changed from `warn` to `block`, or that have other settings."""
    before = {choice.name: choice for choice in old.choices}

    def is_untried(choice: Choice) -> bool:
        if (was := before.get(choice.name)) is None:
            return not is_default(choice)  # Otherwise it is no edit, but has come with a new version of gaudi-fleet.
        return not _has_run(choice, old) or (was.mode, choice.mode) == (Mode.WARN, Mode.BLOCK)

    return tuple(choice for choice in new.choices if choice.mode is not Mode.OFF and is_untried(choice))


def cautious(old: Replica, wanted: Replica) -> Replica:
    """Return the wanted record, with the old values of those settings that need a trial."""
    suite = (old if untried_probes(old.current.suite, wanted.current.suite) else wanted).current.suite
    timers = replace(wanted.timers, stall_timeout=max(old.timers.stall_timeout, wanted.timers.stall_timeout))
    return replace(wanted, current=replace(wanted.current, suite=suite), timers=timers)


def first_order(
    trial: Trial, existing: ObservedReplica, budget: Budget, peers: Sequence[ObservedReplica]
) -> TrialOrder:
    """Return the trial instructions for the first replica, which runs every changed probe at its full length.

    For probes that need the engine to themselves or can crash it, the replica leaves traffic if the budget allows.
    """
    old, new = existing.replica, trial.records[existing.key]
    choices = untried_probes(old.current.suite, new.current.suite)
    disturbs = any(needs_idle_engine(choice.name) for choice in choices)
    serving, counted = sum(each.serving for each in peers), sum(each.hold is None for each in peers)
    aside = disturbs and serving - existing.serving >= max(budget.floor(counted), 0 if _hazards(old, new) else 1)
    return _order(old, new, choices, aside=aside)


def later_order(trial: Trial, existing: ObservedReplica) -> TrialOrder:
    """Return the trial instructions for a later replica: the changed blocking probes, in their short form."""
    old, new = existing.replica, trial.records[existing.key]
    choices = [each for each in untried_probes(old.current.suite, new.current.suite) if each.mode is Mode.BLOCK]
    return _order(old, new, choices, live=True)


def candidates(trial: Trial, replicas: Sequence[ObservedReplica]) -> list[ObservedReplica]:
    """Return the serving replicas that await new settings. Those whose probes change come first."""
    serving = [each for each in replicas if each.gate_open and each.key in trial.records]
    return sorted(serving, key=lambda each: each.replica.current.suite == trial.records[each.key].current.suite)


def too_risky(trial: Trial, existing: ObservedReplica, order: TrialOrder) -> Problem | None:
    """Return a problem if the order would run a probe that can crash the engine while that has clients."""
    if order.aside or not (names := _hazards(existing.replica, trial.records[existing.key])):
        return None
    return Problem(
        existing.service,
        f"it keeps its old probes: {', '.join(names)} can crash an engine, and no replica can be drained to test it",
        "first add or repair a replica, or set `allow_downtime: true`; or make this edit together with a new release",
    )


def with_forecast(service: ServicePlan, observed: Observed) -> tuple[ServicePlan, Problem | None]:
    """Add a note on its trial to a service's plan. Return the plan, and a problem if the trial is too risky."""
    if service.trial is None:
        return service, None
    replicas = observed.by_service[service.name]
    first = candidates(service.trial, replicas)[0]
    order = first_order(service.trial, first, service.budget, replicas)
    where = "which drains for it" if order.aside else "while it serves"
    note = f"{describe(order)}: tried first on {first.key}, {where}; if that fails, every replica stays as it is"
    lowest = min(service.lowest, sum(each.serving for each in replicas) - (order.aside and first.serving))
    return replace(service, notes=(*service.notes, note), lowest=lowest), too_risky(service.trial, first, order)


def describe(order: TrialOrder) -> str:
    """Name what an order tries, as in `exact (block), stall_timeout`."""
    probes = [f"{choice.name} ({choice.mode.value})" for choice in order.suite.choices]
    return ", ".join([*probes, *(["stall_timeout"] if order.stall_timeout else [])])


def outlasts(existing: ObservedReplica, service: Service) -> bool:
    """Whether a new `start_timeout` is less than the replica's last start took, so that it might never start again."""
    return service.start_timeout < min(existing.status.start_seconds or 0, existing.replica.start_timeout)


def short_start_timeouts(target: Target, replicas: Sequence[ObservedReplica]) -> Iterator[Problem]:
    """Name the replicas that keep their `start_timeout`. A new release tries the new one when it starts."""
    for existing in replicas:
        if outlasts(existing, target.service) and existing.replica.current.release == target.release.id:
            took = duration(existing.status.start_seconds or 0)
            what = f"{existing.replica.name} keeps its old `start_timeout`, since its last start took {took}"
            yield Problem(target.service.where, what, "allow more than that")


def hasty_checks(fleet: Fleet, observed: Observed) -> Iterator[Problem]:
    """Yield a problem for each health-check timer that is being shortened so far that healthy gates would fail."""
    in_force: set[Timers] = {existing.replica.timers for existing in observed.replicas if existing.gate_open}
    for name, shortest in SHORTEST.items():
        if any(getattr(fleet.timers, name) < min(shortest, getattr(timers, name)) for timers in in_force):
            what = f"timers.{name} is so short that the balancers could take every replica for dead"
            yield Problem(str(fleet.path), what, f"give it at least {shortest * 1000:g}ms")


def _order(
    old: Replica, new: Replica, choices: Sequence[Choice], aside: bool = False, live: bool = False
) -> TrialOrder:
    shorter = new.timers.stall_timeout if new.timers.stall_timeout < old.timers.stall_timeout else None
    return TrialOrder(old.name, replace(new.current.suite, choices=tuple(choices)), shorter, aside, live)


def _hazards(old: Replica, new: Replica) -> list[str]:
    """Name the changed probes that can crash an engine, and that this one has not yet survived."""
    changed = untried_probes(old.current.suite, new.current.suite)
    return [each.name for each in changed if can_crash(each.name) and not _has_run(each, old.current.suite)]


def _has_run(choice: Choice, suite: Suite) -> bool:
    return any((c.name, c.settings) == (choice.name, choice.settings) and c.mode is not Mode.OFF for c in suite.choices)
