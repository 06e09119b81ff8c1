"""Writes the ledger (replica placement, holds and the history of runs) to every state host that answers."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gaudi_fleet.agent.host import ledger
from gaudi_fleet.agent.model.ledger import Entry, Ledger
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.ledger import deputies, next_ledger, placement
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.run.state import Run


def write(run: Run, result: str, pending: Sequence[ReplicaStep] = ()) -> None:
    """Record this run as `unfinished`, `done` or `failed`. Replicas that `pending` steps will start are listed too."""
    observed = run.observed
    entry = Entry(
        run.began, run.owner, run.command, tuple(run.changes), result, (*map(str, run.problems), *run.warnings)
    )
    placed = placement(observed, pending, run.consent.forget)
    new = next_ledger(observed, entry, time.time(), placed, run.revisions, run.deployed, run.balancing)
    state_hosts = run.topology.state_hosts
    written, errors = run.hosts.each(
        [host for host in state_hosts if host in observed.surveys], partial(_put, run, new)
    )
    run.fail(problem for error in errors.values() for problem in error.problems)
    if len(written) < len(state_hosts):
        _leave_with_a_deputy(run, new)
    else:  # A deputy's copy that stays behind does no harm, so a failure to remove it is not reported.
        relieved = [host for host in deputies(observed) if observed.surveys[host].ledger]
        run.hosts.each(relieved, partial(_put, run, None))
    run.update(replace(run.observed, remembered=new))


def _leave_with_a_deputy(run: Run, new: Ledger) -> None:
    for host in deputies(run.observed):
        with contextlib.suppress(FleetError):
            _put(run, new, host)
            return


def _put(run: Run, copy: Ledger | None, host: str) -> None:
    """Replace a host's copy, or with None remove it."""
    if copy:
        run.hosts[host].call(ledger.write, copy)
    else:
        run.hosts[host].call(ledger.remove)
    run.update_survey(host, replace(run.observed.surveys[host], ledger=copy))
