"""Writes the ledger (replica placement, holds and the history of runs) to every state host that answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gaudi_fleet.agent.host import ledger
from gaudi_fleet.agent.model.ledger import Entry
from gaudi_fleet.plan.ledger import placement, updated_ledger, with_entry
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.run.state import Run


def write(run: Run, result: str, pending: Sequence[ReplicaStep] = ()) -> None:
    """Record this run as `unfinished`, `done` or `failed`. Replicas that `pending` steps will start are listed too."""
    observed = run.observed
    entry = Entry(
        run.began, run.owner, run.command, tuple(run.changes), result, (*map(str, run.problems), *run.warnings)
    )
    current = updated_ledger(observed, placement(observed, pending, run.consent.forget), run.revisions)
    new = with_entry(current, entry)
    reachable = [host for host in run.topology.state_hosts if host in observed.surveys]
    _, errors = run.hosts.each(reachable, lambda host: run.hosts[host].call(ledger.write, new))
    run.fail(problem for error in errors.values() for problem in error.problems)
    run.update(replace(observed, remembered=new))
