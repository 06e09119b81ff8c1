"""Formats the messages that say how each step of a rolling update ended, and which steps were never started."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.swap import KEEP_THE_RELEASE, StepKind, SwapOutcome
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.model import ReplicaStep, ServicePlan
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.schedule import RolloutProgress, StepResult, why_blocked


def success(step: ReplicaStep) -> str:
    """Return the line for a step that succeeded."""
    result = f"serving {step.new.current.label}" if step.new else "removed"
    gone = f", and {step.replica.name} is gone" if step.kind is StepKind.SURGE or step.renames else ""
    return f"{_host_and_replica(step)}  {result}{gone}"


def warnings(result: StepResult) -> Iterator[str]:
    """Yield a warning for streams that a drain cut, and one for each non-blocking probe that failed."""
    if result.outcome.cut:
        yield f"{result.step.name}: {count(result.outcome.cut, 'stream')} cut at the drain_timeout"
    for warning in result.outcome.warnings.splitlines():
        yield f"{_host_and_replica(result.step)}: {warning.removeprefix('warning: ')}"


def failure(result: StepResult, inventory: str) -> list[Problem]:
    """Explain why a step failed, what state its replica is in now, and what the operator can do next."""
    step, subject = result.step, _host_and_replica(result.step)
    again = "run this again" if step.kind is StepKind.RESTART else "deploy again"
    if result.lost:
        return [Problem(subject, result.error, f"the host finishes or undoes the step by itself; {again} later")]
    if result.error:
        return [Problem(subject, result.error, again)]
    previous = "" if step.kind in KEEP_THE_RELEASE else " --previous"
    logs = f"next: gaudi-fleet logs {inventory} {(step.new or step.replica).name}{previous}"
    failures = [Problem(subject, f"FAILED {line}") for line in result.outcome.failure.splitlines()]
    return [*failures, Problem(subject, _state_after_failure(step, result.outcome), logs)]


def unfinished(service: ServicePlan, observed: Observed, progress: RolloutProgress) -> Iterator[Problem]:
    """Name the replicas that a rollout did not get to, and say why if it was `max_unavailable` that stopped it."""
    replicas, inventory = observed.by_service.get(service.name, []), observed.topology.name
    if way_back := progress.ways_back.get(service.name):
        yield Problem(
            way_back.name, "cannot be taken back now", f"later: gaudi-fleet rollback {inventory} {service.name}"
        )
    left = [step for step in service.steps if progress.waiting(step)]
    if service.name not in progress.halted and (way_back or any(step.after <= progress.done for step in left)):
        yield why_blocked(service, replicas, inventory)
    if names := ", ".join(step.replica.name for step in left):
        yield Problem(service.name, f"the rollout has stopped, with {count(len(left), 'replica')} untouched: {names}")


def _state_after_failure(step: ReplicaStep, outcome: SwapOutcome) -> str:
    """Say what the host did with the replica once the new release had been refused."""
    old = step.replica.current.label
    if outcome.restore_failure:
        stopped = "" if step.repair else ", and nothing else will be touched"
        return f"THE OLD RELEASE ({old}) DID NOT COME BACK: {outcome.restore_failure}. This replica is down{stopped}"
    if step.kind is StepKind.RESUME and step.new and step.new.current.suite != step.replica.current.suite:
        return "not serving; it has its old probes back, and is being probed again"
    return {
        StepKind.SWAP: f"never admitted; {old} restored and probed again",
        StepKind.SURGE: f"never admitted, and removed; {step.replica.name} goes on serving {old}",
        StepKind.ADD: "never admitted, and removed",
        StepKind.RESTART: "not serving since its restart; its host goes on trying",
    }.get(step.kind, "still not serving")


def _host_and_replica(step: ReplicaStep) -> str:
    """Return the host and the replica that a step's messages begin with. For a surge, that is the new replica."""
    return f"{step.host} {(step.new or step.replica).name}"
