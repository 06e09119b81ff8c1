"""Which steps may start now: replicas that are out, then a canary, then a sliding window."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.model import ReplicaStep, ServicePlan
from gaudi_fleet.plan.observed import ObservedReplica, ReplicaKey

STOPS_FIRST = (StepKind.SWAP, StepKind.REMOVE)
REPLACES = (StepKind.SWAP, StepKind.SURGE)


@dataclass
class Progress:
    """Names of steps, and of the services whose rollout has stopped."""

    running: set[str] = field(default_factory=set)
    done: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    halted: set[str] = field(default_factory=set)

    def waiting(self, step: ReplicaStep) -> bool:
        return not any(step.name in names for names in (self.running, self.done, self.failed))


def startable(service: ServicePlan, replicas: Sequence[ObservedReplica], progress: Progress) -> list[ReplicaStep]:
    """`replicas` are the service's, as read just now."""
    if service.name in progress.halted:
        return []
    running = [step for step in service.steps if step.name in progress.running]
    ready = [step for step in service.steps if progress.waiting(step) and step.after <= progress.done]
    counted, serving = _capacity(replicas, running)
    # What was out when the plan was made may be serving by now.
    ready = [replace(step, repair=False) if step.key in serving else step for step in ready]
    unproven = _unproven(service, replicas)

    chosen = []
    for step in sorted(ready, key=lambda step: not step.repair):
        key = step.host, step.replica.name
        if not step.repair and step.new is not None:
            starting = [other for other in running if other.new is not None]
            if (unproven and starting) or (step.kind in REPLACES and any(other.repair for other in starting)):
                continue
            if (
                step.kind in REPLACES
                and sum(other.kind in REPLACES for other in running) >= service.budget.max_unavailable
            ):
                continue
        if step.kind in STOPS_FIRST and key in serving:
            if len(serving) - 1 < service.budget.floor(len(counted)):
                continue
            serving.remove(key)
        running.append(step)
        chosen.append(step)
    return chosen


def why_blocked(service: ServicePlan, replicas: Sequence[ObservedReplica], inventory: str) -> Problem:
    """For a service that may stop no more of its replicas."""
    out = [existing for existing in replicas if existing.hold is None and not existing.serving]
    if not out:
        otherwise = "free some cards for its successor, or " if service.budget.wanted else ""
        return Problem(
            service.name, "this would stop its last serving replica", f"{otherwise}set `allow_downtime: true`"
        )
    names = ", ".join(
        f"{existing.replica.name} on {existing.host} is {existing.status.phase.value}" for existing in out
    )
    return Problem(
        service.name,
        f"no more replicas may stop (max_unavailable is {service.budget.max_unavailable}): {names}",
        f"mend that, or go on without it: gaudi-fleet hold {inventory} {out[0].host} --reason '...'",
    )


def _capacity(
    replicas: Sequence[ObservedReplica], running: Sequence[ReplicaStep]
) -> tuple[set[ReplicaKey], set[ReplicaKey]]:
    """The replicas that the budget counts, and those that will go on serving whatever the running steps do."""
    counted = {existing.key for existing in replicas if existing.hold is None}
    serving = {existing.key for existing in replicas if existing.serving}
    for step in running:
        old, new = (ReplicaKey(step.host, replica.name if replica else "") for replica in (step.old, step.new))
        # A surge stands for one replica: the old one until the new one has taken over.
        taken_over = step.kind is StepKind.SURGE and new in serving
        counted = counted - {new} | ({old} if step.old else set())
        serving -= {new} if step.kind is StepKind.SURGE else {old, new}
        serving |= {old} if taken_over else set()
    return counted, serving


def _unproven(service: ServicePlan, replicas: Sequence[ObservedReplica]) -> bool:
    """A first deploy needs no canary: it has nothing to lose, and a start can take an hour."""
    admitted = {existing.replica.current.release for existing in replicas if existing.replica.current.since}
    return service.target is not None and service.replicas > 0 and service.target.release.id not in admitted
