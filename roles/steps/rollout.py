"""The `rollout` role: runs the rolling update of the replicas, and reports those that it did not get to."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan import schedule
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.report.rollout import unfinished
from gaudi_fleet.roles.step import once
from gaudi_fleet.run import trials
from gaudi_fleet.run.replicas import BackgroundSteps
from gaudi_fleet.run.state import Run


def _hosts(proposal: Proposal) -> frozenset[str]:
    return proposal.plan.hosts_with_steps | {bake.canary.host for bake in proposal.plan.bakes}


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    return (f"bake {bake.canary.name}" for bake in proposal.plan.bakes if bake.canary.host == host)


@once("Roll out", _hosts, _describe, in_rollback=True)
def roll_out(run: Run) -> None:
    plan, background = run.proposal.plan, BackgroundSteps(run)
    progress = schedule.RolloutProgress(running={step.name for step in run.in_flight.values()})  # an early canary
    for result in run.driver_swaps:
        progress.running.add(result.step.name)
        progress.record(plan, result)
    progress.halted |= trials.not_passed(run)
    progress.give_up_on(plan, run.failed)
    for step in schedule.roll_out(plan, progress, background):
        background.start(step)
    for service in plan.services:
        run.fail(unfinished(service, run.observed, progress))
