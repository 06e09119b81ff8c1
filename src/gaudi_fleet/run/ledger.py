"""Writes the ledger (the record of replicas, cordons and past runs) to each reachable host that keeps a copy of it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from gaudi_fleet.agent.host import blueprints, ledger
from gaudi_fleet.agent.model.absence import Absence
from gaudi_fleet.agent.model.applied import Blueprint
from gaudi_fleet.agent.model.ledger import Entry, Ledger
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan import deployed
from gaudi_fleet.plan.ledger import deputies, next_ledger, placement
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.run.state import Run, RunKind
from gaudi_fleet.spec import snapshot
from gaudi_fleet.spec.model import Service

IN_EFFECT = "a balancer has the configuration", None  # A milestone in `run.completed`.


def write(run: Run, result: str, pending: Sequence[ReplicaStep] = ()) -> None:
    """Record this run as `unfinished`, `done` or `failed`. Replicas that `pending` steps will start are listed too."""
    entry = Entry(
        run.began, run.owner, run.command, tuple(run.changes), result, (*map(str, run.problems), *run.warnings)
    )
    _write(run, replace(entry, commit=run.commit, dirty=run.dirty), pending)


def write_absences(run: Run, absences: Mapping[str, Absence]) -> None:
    """Store `heal`'s records of missing hosts, without adding an entry to the history."""
    _write(run, None, absences=absences)


def write_blueprints(run: Run) -> None:
    """Give each state host the blueprints of this deploy's releases. One that fails stops nothing."""
    new, needed = run.proposal.blueprints, deployed.needed_blueprints(run.observed.ledger, run.proposal.plan)
    _, errors = run.hosts.each(new, lambda host: run.hosts[host].call(blueprints.write, new[host], needed))
    run.fail(problem for error in errors.values() for problem in error.problems)


def read_blueprint(run: Run, release: str) -> Blueprint | None:
    """Return a release's blueprint from the first host that has a sound copy."""
    for host in (host for host, survey in run.observed.surveys.items() if release in survey.blueprints):
        with contextlib.suppress(FleetError, ValueError):
            blueprint = run.hosts[host].call(blueprints.read, release)
            snapshot.restore(Service, blueprint.service)
            return blueprint
    return None


def note_applied(run: Run) -> bool:
    """Set `run.applied` to what this run has put into effect, and return whether the ledger lacks that so far.

    A deploy counts from the moment when a balancer has its configuration. One that ends earlier has deployed nothing.
    """
    if run.kind not in (RunKind.DEPLOY, RunKind.ROLLBACK, RunKind.PROMOTE):
        return False
    if run.proposal.applied and deployed.is_in_effect(run.balancing, run.observed):
        run.completed.add(IN_EFFECT)
    applied = run.proposal.applied if IN_EFFECT in run.completed else run.observed.ledger.applied
    if applied is None:
        return False
    run.applied = deployed.achieved(applied, run.observed)
    return run.applied != run.observed.ledger.applied


def _write(
    run: Run, entry: Entry | None, pending: Sequence[ReplicaStep] = (), absences: Mapping[str, Absence] | None = None
) -> None:
    observed = run.observed
    placed = placement(observed, pending, run.consent.forget)
    new = next_ledger(
        observed, entry, time.time(), placed, run.revisions, run.deployed, run.balancing, run.applied, absences
    )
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
