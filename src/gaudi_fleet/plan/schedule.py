"""Decides when each step of a rolling update may start, so that enough replicas keep serving.

Replicas that are out of service go first, then a canary and any bake (its comparison with the old replicas), and then
the rest, at most `max_unavailable` at a time.

The loop in `roll_out` does no I/O of its own, so the property tests run it against a simulated fleet.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from gaudi_fleet.agent.model.swap import StepKind, SwapOutcome
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.model import Bake, Plan, ReplicaStep, ServicePlan
from gaudi_fleet.plan.observed import Observed, ObservedReplica, ReplicaKey

# A swap stops a replica and starts the new release on its cards. A surge starts it on free cards first.
STOPS_FIRST = (StepKind.SWAP, StepKind.RESTART, StepKind.REMOVE)  # These steps lower the number of serving replicas.
REPLACES = (StepKind.SWAP, StepKind.RESTART, StepKind.SURGE)  # At most `max_unavailable` of these run at a time.


@dataclass(frozen=True)
class StepResult:
    """How a step has ended: with the outcome that its host reported, or else with an error."""

    step: ReplicaStep
    outcome: SwapOutcome = field(default_factory=SwapOutcome)
    error: str = ""  # why the host reported no outcome
    lost: bool = False  # the error is that contact with the host was lost

    @property
    def succeeded(self) -> bool:
        return not (self.lost or self.error or self.outcome.failure)


@dataclass(frozen=True)
class BakeResult:
    """How a bake has ended. A canary that is neither promoted nor taken back stays as it is."""

    bake: Bake
    promoted: bool = False
    way_back: ReplicaStep | None = None


class StepRunner(Protocol):
    """What the rollout loop needs from the hosts that carry out its steps."""

    def observe(self) -> Observed:
        """Read the state of every replica now."""

    def wait(self) -> None:
        """Block until at least one running step or bake has ended."""

    def collect(self) -> Iterable[StepResult | BakeResult]:
        """Return the steps and bakes that have ended since the last call, without blocking."""


@dataclass
class RolloutProgress:
    """The names of the steps and bakes in each state, and of the services whose rollout has halted."""

    running: set[str] = field(default_factory=set)
    done: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    halted: set[str] = field(default_factory=set)
    ways_back: dict[str, ReplicaStep] = field(default_factory=dict)  # the unstarted canary rollback, by service

    def waiting(self, step: ReplicaStep | Bake) -> bool:
        """Whether the step has been neither started nor given up."""
        return not any(step.name in names for names in (self.running, self.done, self.failed))

    def give_up_on(self, plan: Plan, hosts: Container[str]) -> None:
        """Mark the steps that have not started on these hosts as failed."""
        self.failed |= {step.name for step in plan.steps if step.host in hosts and self.waiting(step)}

    def start(self, work: ReplicaStep | Bake) -> None:
        self.running.add(work.name)
        if self.ways_back.pop(work.service, None):
            self.halted.add(work.service)

    def record_bake(self, result: BakeResult) -> None:
        self.running.remove(result.bake.name)
        (self.done if result.promoted else self.failed).add(result.bake.name)
        if result.way_back:
            self.ways_back[result.bake.service] = result.way_back
        elif not result.promoted:
            self.halted.add(result.bake.service)

    def record(self, plan: Plan, result: StepResult) -> None:
        self.running.remove(result.step.name)
        (self.done if result.succeeded else self.failed).add(result.step.name)
        self.halted |= _halted_by(plan, result)


def roll_out(plan: Plan, progress: RolloutProgress, runner: StepRunner) -> Iterator[ReplicaStep | Bake]:
    """Yield each step or bake at the moment when the caller must start it, until none is running and none may start."""
    while True:
        for result in runner.collect():
            if isinstance(result, BakeResult):
                progress.record_bake(result)
            else:
                progress.record(plan, result)
        # The replicas are read again before every drain, because any of them may have failed in the meantime.
        for step in _next_steps(plan, runner.observe(), progress):
            progress.start(step)
            yield step
        for bake in _next_bakes(plan, progress):
            progress.start(bake)
            yield bake
        if not progress.running:
            return
        runner.wait()


def first_steps(plan: Plan, observed: Observed, failed_hosts: Container[str]) -> list[ReplicaStep]:
    """The steps with which a rollout would begin now. It is safe to start only some of them."""
    progress = RolloutProgress()
    progress.give_up_on(plan, failed_hosts)
    return _next_steps(plan, observed, progress)


def startable(
    service: ServicePlan, replicas: Sequence[ObservedReplica], progress: RolloutProgress
) -> list[ReplicaStep]:
    """Choose the steps of one service that may start now, given its replicas as they were just read."""
    if service.name in progress.halted:
        return []
    running = [step for step in service.steps if step.name in progress.running]
    ready = [step for step in service.steps if progress.waiting(step) and step.after <= progress.done]
    if way_back := progress.ways_back.get(service.name):
        ready = [way_back]
    counted, serving = _capacity(replicas, running)
    in_use = {existing.key for existing in replicas if existing.in_use}
    cut_off = {existing.key for existing in replicas if existing.cut_off}
    # A replica that was out of service when the plan was made may be serving by now.
    ready = [replace(step, repair=False) if step.key in in_use else step for step in ready]
    ready = [step for step in ready if not (step.kind in REPLACES and step.key in cut_off)]
    needs_canary = _needs_canary(service, replicas)

    chosen = []
    for step in sorted(ready, key=lambda step: not step.repair):
        if not step.repair and step.new is not None and _must_wait(service, step, running, needs_canary):
            continue
        if step.kind in STOPS_FIRST and step.key in in_use:
            if len(serving - {step.key}) < service.budget.floor(len(counted)):
                continue
            serving.discard(step.key)
        running.append(step)
        chosen.append(step)
    return chosen


def why_blocked(service: ServicePlan, replicas: Sequence[ObservedReplica], inventory: str) -> Problem:
    """Explain why a service may stop no more of its replicas, and how to get past that."""
    out = [existing for existing in replicas if existing.hold is None and not existing.serving]
    if not out:
        otherwise = "free some cards for its successor, or " if service.budget.wanted else ""
        if service.restarts:
            otherwise = "first deploy one of these edits: raise `replicas`, or "
        return Problem(
            service.name, "this would stop its last serving replica", f"{otherwise}set `allow_downtime: true`"
        )
    names = ", ".join(f"{existing.replica.name} on {existing.host} is {existing.condition}" for existing in out)
    return Problem(
        service.name,
        f"no more replicas may stop (max_unavailable is {service.budget.max_unavailable}): {names}",
        f"repair that, or go on without it: gaudi-fleet hold {inventory} {out[0].host} --reason '...'",
    )


def _next_steps(plan: Plan, observed: Observed, progress: RolloutProgress) -> list[ReplicaStep]:
    progress.give_up_on(plan, plan.hosts_with_steps.difference(observed.surveys))
    progress.halted |= {name for name, step in progress.ways_back.items() if step.host not in observed.surveys}
    return [
        step
        for service in plan.services
        for step in startable(service, observed.by_service.get(service.name, []), progress)
    ]


def _next_bakes(plan: Plan, progress: RolloutProgress) -> Iterator[Bake]:
    """A bake begins once its canary serves, and no replica that it is compared with is starting or leaving."""
    for service in plan.services:
        if (canary := service.canary) and canary.bake and progress.waiting(canary.bake):
            is_busy = any(step.name in progress.running for step in service.steps)
            if canary.after <= progress.done and not is_busy and service.name not in progress.halted:
                yield canary.bake


def _halted_by(plan: Plan, result: StepResult) -> set[str]:
    """The services that may start no more steps after this result."""
    step = result.step
    was_out = step.kind is StepKind.RESUME or (step.kind is StepKind.RESTART and step.repair)
    if result.succeeded or result.lost or was_out:
        # None of these speaks against the new release. A replica that stays out counts against the budget.
        return set()
    outcome = result.outcome
    if (outcome.failure if step.kind is StepKind.RESTART else outcome.restore_failure) and not step.repair:
        # A release that was serving no longer starts, so the same may happen to any replica that is stopped.
        return {service.name for service in plan.services}
    return {service.name for service in plan.services if any(each.name == step.name for each in service.steps)}


def _must_wait(service: ServicePlan, step: ReplicaStep, running: Sequence[ReplicaStep], needs_canary: bool) -> bool:
    """Whether a step that starts an engine must wait for the canary, for repairs, or for room in the window."""
    starting = [other for other in running if other.new is not None]
    if needs_canary and starting:
        return True
    if step.kind not in REPLACES:
        return False
    window_is_full = sum(other.kind in REPLACES for other in running) >= service.budget.max_unavailable
    return window_is_full or any(other.repair for other in starting)


def _capacity(
    replicas: Sequence[ObservedReplica], running: Sequence[ReplicaStep]
) -> tuple[set[ReplicaKey], set[ReplicaKey]]:
    """Return the replicas that the budget counts, and those that will go on serving whatever the running steps do."""
    counted = {existing.key for existing in replicas if existing.hold is None}
    serving = {existing.key for existing in replicas if existing.serving}
    for step in running:
        old, new = (ReplicaKey(step.host, replica.name if replica else "") for replica in (step.old, step.new))
        # A surge counts as one replica: the old one until the new one has taken over.
        taken_over = step.kind is StepKind.SURGE and new in serving
        counted = counted - {new} | ({old} if step.old else set())
        serving -= {new} if step.kind is StepKind.SURGE else {old, new}
        serving |= {old} if taken_over else set()
    return counted, serving


def _needs_canary(service: ServicePlan, replicas: Sequence[ObservedReplica]) -> bool:
    """Whether no replica has yet passed its probes on the new release.

    A first deploy needs no canary: it has nothing to lose, and a start can take an hour.
    """
    admitted = {existing.replica.current.release for existing in replicas if existing.replica.current.since}
    return service.target is not None and service.replicas > 0 and service.target.release.id not in admitted
