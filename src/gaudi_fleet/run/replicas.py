"""Runs each step of a rolling update, such as replacing one replica, in the background on its host, and awaits it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import gevent

from gaudi_fleet.agent.jobs import swap
from gaudi_fleet.agent.model.swap import StepKind, SwapOrder
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.model import Bake, ReplicaStep
from gaudi_fleet.plan.observed import Observed, ObservedReplica
from gaudi_fleet.plan.schedule import BakeResult, StepResult
from gaudi_fleet.remote.link import Lost
from gaudi_fleet.render.units import replica_units
from gaudi_fleet.report import rollout as wording
from gaudi_fleet.run import canary, references
from gaudi_fleet.run.state import Run


class BackgroundSteps:
    """The schedule's `StepRunner` for real hosts. Each step and each bake is followed by a greenlet."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._ended: set[str] = set()

    def start(self, work: ReplicaStep | Bake) -> None:
        run = self._run
        if isinstance(work, Bake):
            canary.publish(run, self._pending)
            run.baking[gevent.spawn(canary.watch, run, work)] = work
        else:
            run.in_flight[gevent.spawn(carry_out, run, work, run.proposal.plan.retires(work))] = work

    def observe(self) -> Observed:
        self._run.refresh()
        return self._run.observed

    def wait(self) -> None:
        followers: list[gevent.Greenlet[..., Any]] = [*self._run.in_flight, *self._run.baking]
        gevent.wait(followers, count=1)

    def collect(self) -> list[StepResult | BakeResult]:
        run, steps = self._run, self._collect_steps()
        self._ended |= {result.step.name for result in steps}
        bakes = [canary.conclude(run, run.baking.pop(each), each.get()) for each in list(run.baking) if each.ready()]
        if bakes or any(map(canary.is_gone, steps)):
            canary.publish(run, self._pending)
        return [*steps, *bakes]

    @property
    def _pending(self) -> list[ReplicaStep]:
        run = self._run
        return [
            step for step in run.proposal.plan.steps if step.name not in self._ended and step.host not in run.failed
        ]

    def _collect_steps(self) -> list[StepResult]:
        results = []
        for follower in [each for each in self._run.in_flight if each.ready()]:
            del self._run.in_flight[follower]
            results.append(follower.get())
            report(self._run, results[-1])
        return results


def report(run: Run, result: StepResult) -> None:
    """Print how a step has ended, and mark its host as failed if the step failed."""
    for warning in wording.warnings(result):
        run.warn(warning)
    if result.succeeded:
        references.report(run, result.step)
        run.display.say(wording.success(result.step), "green")
    else:
        run.fail(wording.failure(result, run.topology.name), result.step.host)


def order_for(run: Run, step: ReplicaStep, retires: bool = False) -> SwapOrder:
    """Return a host's instructions for a step.

    `retires` says that an old replica is removed once the new one serves.
    """
    # The host waits until this many balancers send traffic to the new replica. If an old one is to be removed, that is
    # at least one, even if no balancer answers us. It then includes held ones, which a gate cannot tell from the rest.
    awaited = run.observed.running_balancers if retires else run.observed.routing_balancers
    balancer_count = len(awaited) or int(retires and bool(run.topology.balancers))
    units = replica_units(step.new) if step.new and step.kind is not StepKind.RESTART else ()
    old_units = replica_units(step.replica) if step.renames else ()
    return SwapOrder(step.kind, step.old, step.new, units, balancer_count, retires=retires, old_units=old_units)


def carry_out(run: Run, step: ReplicaStep, retires: bool = False) -> StepResult:
    """Start the step as a job on its host, and wait for it."""
    order = order_for(run, step, retires)
    try:
        with run.display.progress(step.host, (step.new or step.replica).name) as watch:
            watching = references.answering_offers(run, step, watch)
            return StepResult(step, run.hosts[step.host].job(swap.job_name(order.name), watching, swap.run, order))
    except FleetError as error:
        return StepResult(step, error=error.problems[0].what, lost=isinstance(error, Lost))


def admit(run: Run, existing: ObservedReplica, next_step: str = "") -> None:
    """Start a replica if it is stopped, and wait until it has passed its probes and the balancers send it traffic."""
    result = carry_out(run, ReplicaStep(StepKind.RESUME, existing.host, existing.replica, existing.replica))
    if result.error:
        raise FleetError(Problem(existing.host, result.error))
    if lines := result.outcome.failure.splitlines():
        raise FleetError(Problem(str(existing.key), f"FAILED {line}", next_step) for line in lines)


def for_each(run: Run, replicas: Sequence[ObservedReplica], action: Callable[[ObservedReplica], None]) -> list[Problem]:
    """Apply the action to all of these replicas in parallel, and return the problems that it raised."""
    by_name = {str(existing.key): existing for existing in replicas}
    _, errors = run.hosts.each(by_name, lambda name: action(by_name[name]))
    return [problem for error in errors.values() for problem in error.problems]
