"""Predicts a rollout: which steps can run, what they change, how few replicas will serve, and how long it takes."""

from __future__ import annotations

import math
import statistics
from collections.abc import Container, Sequence
from dataclasses import replace

from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.plan.model import ReplicaStep, ServicePlan
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.release_diff import changes
from gaudi_fleet.plan.schedule import REPLACES, STOPS_FIRST


def possible_steps(
    services: Sequence[ServicePlan], observed: Observed, failed_hosts: Container[str]
) -> tuple[set[str], set[str]]:
    """Simulate the rollout, assuming that every step and every bake succeeds.

    Return the names of the steps that can run, and the services in which some step cannot, because it would leave fewer
    replicas serving than the budget allows, or because a balancer cannot reach the replica that it would replace.
    """
    replicas = {each.name: observed.by_service.get(each.name, ()) for each in services}
    counted = {name: {existing.key for existing in found if existing.hold is None} for name, found in replicas.items()}
    serving = {name: {existing.key for existing in found if existing.serving} for name, found in replicas.items()}
    in_use = {existing.key for existing in observed.replicas if existing.in_use}
    cut_off = {existing.key for existing in observed.replicas if existing.cut_off}
    budgets = {each.name: each.budget for each in services}
    pending = [step for each in services for step in each.steps if step.host not in failed_hosts]
    owners = {step.name: each.name for each in services for step in each.steps}
    done = {each.canary.bake.name for each in services if each.canary and each.canary.bake}

    def attempt(step: ReplicaStep) -> bool:
        key, name = step.key, owners[step.name]
        # The reboot for a driver has been checked against the budget, and its swaps stop nothing more.
        if not step.after <= done or (step.kind in REPLACES and key in cut_off and not step.with_driver):
            return False
        stops = step.kind in STOPS_FIRST and key in in_use and not step.with_driver
        if stops and len(serving[name]) - (key in serving[name]) < budgets[name].floor(len(counted[name])):
            return False
        for keys in (counted[name], serving[name]):
            keys.discard(key) if step.kind is StepKind.REMOVE else keys.add(key)
        done.add(step.name)
        return True

    # Swaps go last, which is their worst case: removals may run first, and use up the budget.
    while [s for s in pending if s.kind is not StepKind.SWAP and attempt(s)] or [s for s in pending if attempt(s)]:
        pending = [step for step in pending if step.name not in done]
    return done, {owners[step.name] for step in pending if step.after <= done}


def describe(service: ServicePlan, observed: Observed) -> ServicePlan:
    """Fill in what the plan shows for a service: its notes, the release's changes, and the forecasts."""
    replicas, target = observed.by_service.get(service.name, []), service.target
    holds = {existing.replica.name: existing.hold for existing in replicas if existing.hold}
    notes = [f"{name} is held by {hold.owner} ({hold.reason}), and left as it is" for name, hold in holds.items()]
    missed = [existing for existing in replicas if existing.gate_open and not existing.serving]
    notes += [f"{each.replica.name} on {each.host} is {each.condition}, and counts as out" for each in missed]
    if outside := [existing.replica.name for existing in replicas if not observed.topology.in_limit(existing.host)]:
        notes.append(f"outside --limit, and left as they are: {', '.join(outside)}")
    service = replace(service, notes=(*notes, *service.notes), lowest=_lowest(service, observed))
    if target is None or not any(step.new for step in service.steps):
        return service

    old = {step.old.current.release: step.old.current.label for step in service.whole_rollout if step.old}
    old.pop(target.release.id, None)
    lines = [line for id in old if id in observed.releases for line in changes(observed.releases[id], target.release)]
    verified = target.service.verified.version
    if not target.rollback and verified not in (None, target.service.image.version) and (old or not replicas):
        notes.append(f"the recipe was verified on {verified}; only the probes check it on this version")
    return replace(
        service,
        labels=tuple(dict.fromkeys(old.values())),
        changes=tuple(dict.fromkeys(lines)),
        notes=tuple(dict.fromkeys((*notes, *service.notes))),
        estimate=_estimate(service, observed),
    )


def _lowest(service: ServicePlan, observed: Observed) -> int:
    """Return the fewest replicas of a service that will be serving at any moment of the rollout."""
    replicas = [existing for existing in observed.by_service.get(service.name, []) if existing.hold is None]
    serving = {existing.key for existing in replicas if existing.serving}
    stopping = [s for s in service.steps if s.kind in STOPS_FIRST and s.key in serving]
    swaps = sum(step.kind in REPLACES for step in stopping)
    added = {step.name for step in service.steps if step.kind is StepKind.ADD}
    removals = sum(step.kind is StepKind.REMOVE and not step.after & added for step in stopping)
    without_floor = len(serving) - removals - min(swaps, service.budget.max_unavailable)
    return max(without_floor, min(len(serving), service.budget.floor(len(replicas))))


def _estimate(service: ServicePlan, observed: Observed) -> float | None:
    """Estimate the rollout's seconds from earlier starts. Downloads and drains cannot be predicted."""
    starts = [
        existing.status.start_seconds
        for existing in observed.by_service.get(service.name, [])
        if existing.status.start_seconds
    ]
    if not starts:
        return None
    rolled = sum(step.kind in REPLACES and not step.repair for step in service.steps)
    first = 1  # The first round starts the repairs, or else the canary, or else the new replicas.
    rest = rolled if any(step.repair or step.kind is StepKind.ADD for step in service.steps) else max(rolled - 1, 0)
    return (first + math.ceil(rest / service.budget.max_unavailable)) * statistics.median(starts)
