"""The `rollout` role: has the hosts replace replicas as the schedule allows, and reports what was left undone."""

from __future__ import annotations

from gaudi_fleet.plan import schedule
from gaudi_fleet.report.rollout import unfinished
from gaudi_fleet.roles.step import once
from gaudi_fleet.run import trials
from gaudi_fleet.run.replicas import BackgroundSteps
from gaudi_fleet.run.state import Run


@once("Roll out", lambda proposal: proposal.plan.hosts_with_steps, in_rollback=True)
def roll_out(run: Run) -> None:
    plan, background = run.proposal.plan, BackgroundSteps(run)
    progress = schedule.RolloutProgress(running={step.name for step in run.in_flight.values()})  # an early canary
    progress.halted |= trials.not_passed(run)
    progress.give_up_on(plan, run.failed)
    for step in schedule.roll_out(plan, progress, background):
        background.start(step)
    for service in plan.services:
        run.fail(unfinished(service, run.observed, progress))
