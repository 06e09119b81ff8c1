"""The rollout: the schedule says which steps may start, the hosts carry them out, and this follows them."""

from __future__ import annotations

import gevent

from gaudi_fleet.agent.model.swap import StepKind, SwapOutcome
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.model import ReplicaStep, ServicePlan
from gaudi_fleet.plan.schedule import Progress, startable, why_blocked
from gaudi_fleet.remote.link import Lost
from gaudi_fleet.report.rollout import aftermath, subject_of
from gaudi_fleet.roles.adapter import once
from gaudi_fleet.run.replicas import carry_out
from gaudi_fleet.run.state import Run


@once("Roll out", lambda run: run.proposal.plan.stepping_hosts)
def rollout(run: Run) -> None:
    plan = run.proposal.plan
    progress = Progress(failed={step.name for step in plan.steps if step.host in run.failed})
    followers: dict[gevent.Greenlet[..., SwapOutcome | FleetError], ReplicaStep] = {}
    with run.display.live():
        while True:
            run.observed = run.hosts.refresh(run.observed)  # before every drain
            progress.failed |= {
                s.name for s in plan.steps if s.host not in run.observed.surveys and progress.waiting(s)
            }
            for service in plan.services:
                for step in startable(service, run.observed.by_service.get(service.name, []), progress):
                    progress.running.add(step.name)
                    followers[gevent.spawn(carry_out, run, step, plan.retires(step))] = step
            if not followers:
                break
            gevent.wait(list(followers), count=1)
            for follower in [each for each in followers if each.ready()]:
                _settle(run, followers.pop(follower), follower.get(), progress)
    for service in plan.services:
        _report_leftovers(run, service, progress)


def _settle(run: Run, step: ReplicaStep, outcome: SwapOutcome | FleetError, progress: Progress) -> None:
    progress.running.remove(step.name)
    if isinstance(outcome, SwapOutcome) and outcome.cut:
        run.warn(f"{step.name}: {count(outcome.cut, 'stream')} cut at the drain_timeout")
    if isinstance(outcome, SwapOutcome) and not outcome.failure:
        progress.done.add(step.name)
        _report_success(run, step, outcome)
    else:
        progress.failed.add(step.name)
        progress.halted |= _halted_by(run, step, outcome)
        run.fail(_problems(run, step, outcome), step.host)


def _halted_by(run: Run, step: ReplicaStep, outcome: SwapOutcome | FleetError) -> set[str]:
    if isinstance(outcome, Lost) or step.kind is StepKind.RESUME:
        return set()  # it says nothing against the release; the replica counts as out, and the budget decides
    if isinstance(outcome, SwapOutcome) and outcome.restore_failure and not step.repair:
        return {service.name for service in run.proposal.plan.services}
    return {step.service}


def _report_success(run: Run, step: ReplicaStep, outcome: SwapOutcome) -> None:
    for warning in outcome.warnings.splitlines():
        run.warn(f"{subject_of(step)}: {warning.removeprefix('warning: ')}")
    result = f"serving {step.new.current.label}" if step.new else "removed"
    gone = f", and {step.replica.name} is gone" if step.kind is StepKind.SURGE else ""
    run.display.say(f"{subject_of(step)}  {result}{gone}", "green")


def _problems(run: Run, step: ReplicaStep, outcome: SwapOutcome | FleetError) -> list[Problem]:
    subject = subject_of(step)
    if isinstance(outcome, Lost):
        return [
            Problem(subject, outcome.problems[0].what, "the host finishes or restores by itself; deploy again later")
        ]
    if isinstance(outcome, FleetError):
        return [Problem(subject, outcome.problems[0].what, "deploy again")]
    previous = "" if step.kind is StepKind.RESUME else " --previous"
    logs = f"next: gaudi-fleet logs {run.topology.name} {(step.new or step.replica).name}{previous}"
    failures = [Problem(subject, f"FAILED {line}") for line in outcome.failure.splitlines()]
    return [*failures, Problem(subject, aftermath(step, outcome), logs)]


def _report_leftovers(run: Run, service: ServicePlan, progress: Progress) -> None:
    if not (left := [step for step in service.steps if progress.waiting(step)]):
        return
    if service.name not in progress.halted and any(step.after <= progress.done for step in left):
        run.fail([why_blocked(service, run.observed.by_service.get(service.name, []), run.topology.name)])
    names = ", ".join(step.replica.name for step in left)
    run.fail([Problem(service.name, f"the rollout has stopped, with {count(len(left), 'replica')} untouched: {names}")])
