"""What a service's steps will mean: what changes, the lowest capacity, and how long it may take."""

from __future__ import annotations

import math
import statistics
from dataclasses import replace

from gaudi_fleet.agent.swap import Kind
from gaudi_fleet.plan.changes import changes
from gaudi_fleet.plan.model import ServicePlan, Step
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.schedule import REPLACES, STOPS_FIRST


def blocked_steps(service: ServicePlan, observed: Observed) -> list[Step]:
    """Steps that the floor forbids even if every other step succeeds."""
    replicas = [seen for seen in observed.by_service.get(service.name, []) if seen.hold is None]
    serving, counted = {seen.key for seen in replicas if seen.serving}, {seen.key for seen in replicas}
    stopping = []
    for step in service.steps:
        key = step.host, step.replica.name
        if step.kind in STOPS_FIRST and key in serving:
            stopping.append(step)
        elif step.kind is Kind.REMOVE:
            counted.remove(key)
        else:
            serving.add(key)
            counted.add(key)

    blocked, removed = [], 0
    for step in sorted(stopping, key=lambda step: step.kind is Kind.SWAP):
        if len(serving) - removed - 1 < service.budget.floor(len(counted) - removed):
            blocked.append(step)
        elif step.kind is Kind.REMOVE:
            removed += 1
    return blocked


def describe(service: ServicePlan, observed: Observed) -> ServicePlan:
    replicas, target = observed.by_service.get(service.name, []), service.target
    holds = {seen.replica.name: seen.hold for seen in replicas if seen.hold}
    notes = [f"{name} is held by {hold.owner} ({hold.reason}), and left as it is" for name, hold in holds.items()]
    service = replace(service, notes=(*notes, *service.notes), lowest=_lowest(service, observed))
    if target is None or not any(step.new for step in service.steps):
        return service

    old = {step.old.current.release: step.old.current.label for step in service.steps if step.old}
    old.pop(target.release.id, None)
    lines = [line for id in old if id in observed.releases for line in changes(observed.releases[id], target.release)]
    verified = target.service.verified.version
    if not target.rollback and verified not in (None, target.service.image.version) and (old or not replicas):
        notes.append(f"the recipe was verified on {verified}; the probes decide")
    return replace(
        service,
        labels=tuple(dict.fromkeys(old.values())),
        changes=tuple(dict.fromkeys(lines)),
        notes=tuple(dict.fromkeys((*notes, *service.notes))),
        estimate=_estimate(service, observed),
    )


def _lowest(service: ServicePlan, observed: Observed) -> int:
    replicas = [seen for seen in observed.by_service.get(service.name, []) if seen.hold is None]
    serving = {seen.key for seen in replicas if seen.serving}
    stopping = [s for s in service.steps if s.kind in STOPS_FIRST and (s.host, s.replica.name) in serving]
    swaps = sum(step.kind is Kind.SWAP for step in stopping)
    added = {step.name for step in service.steps if step.kind is Kind.ADD}
    removals = sum(step.kind is Kind.REMOVE and not step.after & added for step in stopping)
    unhindered = len(serving) - removals - min(swaps, service.budget.max_unavailable)
    return max(unhindered, min(len(serving), service.budget.floor(len(replicas))))


def _estimate(service: ServicePlan, observed: Observed) -> float | None:
    """From earlier starts. It leaves out downloads and drains, which nothing earlier predicts."""
    starts = [
        seen.status.start_seconds for seen in observed.by_service.get(service.name, []) if seen.status.start_seconds
    ]
    if not starts:
        return None
    rolled = sum(step.kind in REPLACES and not step.repair for step in service.steps)
    first = 1  # repairs, or else the canary, or else new replicas
    rest = rolled if any(step.repair or step.kind is Kind.ADD for step in service.steps) else max(rolled - 1, 0)
    return (first + math.ceil(rest / service.budget.max_unavailable)) * statistics.median(starts)
