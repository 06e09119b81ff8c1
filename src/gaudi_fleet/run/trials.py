"""Tries a service's edited health checks (probes) and timers on serving replicas, and applies them if none fails."""

from __future__ import annotations

from gaudi_fleet.agent.host import systemd
from gaudi_fleet.agent.jobs import swap
from gaudi_fleet.agent.jobs import trial as host_trial
from gaudi_fleet.agent.model.swap import TrialOrder
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import trials
from gaudi_fleet.plan.model import ServicePlan, Trial
from gaudi_fleet.plan.observed import ObservedReplica
from gaudi_fleet.remote import zipapp
from gaudi_fleet.remote.link import Lost
from gaudi_fleet.run.replicas import admit, for_each
from gaudi_fleet.run.state import Run


def carry_out(run: Run, service: ServicePlan) -> None:
    """Try the settings on one replica and then on the others. If that fails, the service's rollout does not begin."""
    trial = service.trial
    assert trial is not None
    if problems := _try_everywhere(run, service, trial):
        kept = "every replica keeps its old probes and timers"
        run.fail([*problems, Problem(service.name, kept, "undo that edit, or make it with a release that passes")])
        return
    run.completed.add(_milestone(service))

    def write(host: str) -> None:
        records = tuple(record for key, record in trial.records.items() if key.host == host)
        run.hosts[host].call(systemd.converge, zipapp.build().name, (), records)

    _, errors = run.hosts.each(sorted(trial.hosts - run.failed), write)
    for host, error in errors.items():
        run.fail(error.problems, host)


def not_passed(run: Run) -> set[str]:
    """Name the services whose trial has failed or never ran. Their steps would bring the new settings with them."""
    return {each.name for each in run.proposal.plan.services if each.trial and _milestone(each) not in run.completed}


def _milestone(service: ServicePlan) -> tuple[str, None]:
    return f"trial of {service.name}", None


def _try_everywhere(run: Run, service: ServicePlan, trial: Trial) -> list[Problem]:
    replicas = run.observed.by_service.get(service.name, [])
    waiting = [each for each in trials.candidates(trial, replicas) if each.host not in run.failed]
    if not waiting:
        return [Problem(service.name, "no replica is left to try its new settings on")]
    first, *others = waiting
    order = trials.first_order(trial, first, service.budget, replicas)
    if problem := trials.too_risky(trial, first, order):
        return [problem]
    if problems := for_each(run, [first], lambda _: _try(run, first, order)):
        return problems
    run.display.say(f"{first.key}  passed {trials.describe(order)}", "green")

    def try_later(existing: ObservedReplica) -> None:
        try:
            _try(run, existing, trials.later_order(trial, existing))
        except Lost as error:  # This says nothing against the settings. That host keeps its old ones.
            run.fail(error.problems, existing.host)

    return for_each(run, others, try_later)


def _try(run: Run, existing: ObservedReplica, order: TrialOrder) -> None:
    if not (order.suite.choices or order.stall_timeout):
        return
    # The job has a swap's name, so that the run after a controller's death waits for it.
    with run.display.progress(existing.host, order.replica) as watch:
        failures = run.hosts[existing.host].job(swap.job_name(order.replica), watch, host_trial.run, order)
    problems = [Problem(str(existing.key), f"FAILED {line}") for line in failures]
    if order.aside:
        problems += for_each(run, [existing], lambda _: admit(run, existing))
    if problems:
        raise FleetError(problems)
