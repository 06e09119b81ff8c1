"""Builds the report of one round of `gaudi-fleet heal`, which replaces the replicas of hosts that stop answering."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gaudi_fleet.agent.model.absence import OutageStage
from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.text import duration, moment
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.lost_hosts import Decision
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.report.status import FleetStatus, ReplicaCounts


@dataclass(frozen=True)
class HealReport:
    """The result of one round. The fields are the keys of `heal --json`."""

    changes: tuple[str, ...] = ()  # worded as in `gaudi-fleet history`
    services: Mapping[str, ReplicaCounts] = field(default_factory=dict)
    holds: tuple[Hold, ...] = ()
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()  # There is none if all that was deployed is serving.


def heal_report(
    status: FleetStatus, decision: Decision, after: float, changes: Sequence[str], failures: Sequence[Problem]
) -> HealReport:
    """Report the fleet's state after a round. A failure in the round is only a note if everything is serving anyway."""
    failures = [*filter(None, [decision.refusal]), *failures]
    notes = list(_waits(decision, after))
    if status.lock:  # Whatever failed may have failed because that run took the lock.
        failures, notes = [], [f"{status.lock.owner} is running `{status.lock.command}`, and heal gives way"]
    if not status.problems:
        failures, notes = [], [*notes, *map(str, failures)]
    notes += map(str, status.warnings)
    problems = tuple(dict.fromkeys((*status.problems, *failures)))
    return HealReport(tuple(changes), status.services, status.holds, tuple(notes), problems)


def lines(report: HealReport) -> Iterator[str]:
    """Yield the summary, apart from the problems. The changes were shown as they were made."""
    for name, counts in report.services.items():
        yield f"{name}: {counts.serving} of {counts.wanted} serving{f', {counts.held} held' if counts.held else ''}"
    for hold in report.holds:
        yield f"{hold.name} is held by {hold.owner} since {moment(hold.since)}: {hold.reason}"
    yield from (f"note: {note}" for note in report.notes)


def history_line(step: ReplicaStep) -> str:
    """Describe a step of `heal` for the history: it adds a replacement replica, probes one again, or removes one."""
    what = {StepKind.ADD: f"add a substitute, on {step.replica.current.label}", StepKind.RESUME: "probe again"}
    return f"{step.name}: {what.get(step.kind, 'remove, as surplus')}"


def _waits(decision: Decision, after: float) -> Iterator[str]:
    for host, due in decision.due.items():
        if decision.absences[host].standing is OutageStage.SILENT:
            yield f"{host} is silent, and will be held once nobody has heard from it for {duration(after)}"
        else:
            yield f"{host} answers again, and will be let back at {moment(due)} if it goes on answering"
    for absence in decision.absences.values():
        if absence.failed:
            yield f"healing {absence.host} failed, and is not retried until {moment(absence.rests_until(after))}"
