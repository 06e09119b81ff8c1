"""Carries out `prune`: deletes the images, weights, releases and caches that no replica or rollback needs."""

from __future__ import annotations

from gaudi_fleet.agent.host.prune import read, remove
from gaudi_fleet.agent.model.prune import Artifact
from gaudi_fleet.agent.text import count, size
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.prune import Removals, plan_prune
from gaudi_fleet.run import ledger, planning
from gaudi_fleet.run.state import Run

REMOVAL_TIMEOUT = 900  # seconds for one item, which may be a model of several hundred gigabytes


def prune(run: Run, dry: bool) -> Removals:
    """Delete what is unused, and return it. With `dry`, only return it."""
    if not dry:
        run.hosts.lock(run.owner, run.command)
    planning.read_fleet(run, wait=not dry)
    planned = _plan(run)
    for note in planned.notes:
        run.display.say(f"note: {note}")
    removed = {host: list(items) if dry else [] for host, items in planned.items.items()}

    def clear(host: str) -> None:
        # Plain calls are used because a job would outlive the lock, and could delete what the next deploy is staging.
        for item in planned.items[host]:
            run.display.say(f"{host}  {'would remove' if dry else 'removing'} {described(item)}")
            if not dry:
                run.hosts[host].within(REMOVAL_TIMEOUT).call(remove, item)
                removed[host].append(item)

    _, errors = run.hosts.each(planned.items, clear)
    run.fail(problem for error in errors.values() for problem in error.problems)
    done = Removals({host: tuple(items) for host, items in removed.items() if items}, planned.notes)
    if done.items and not dry:
        run.changes += [f"{host}: removed {summary(items)}" for host, items in done.items.items()]
        ledger.write(run, "failed" if run.problems else "done")
    return done


def summary(items: tuple[Artifact, ...]) -> str:
    """Count items and their size. The size is an upper bound, because images share layers."""
    return f"{count(len(items), 'item')}, up to {size(sum(item.bytes for item in items))}"


def _plan(run: Run) -> Removals:
    observed = run.observed
    unreachable = [Problem(host, why, "it is left alone") for host, why in observed.unreachable.items()]
    if not any(host in observed.surveys for host in run.topology.state_hosts):
        raise FleetError(
            [*unreachable, Problem(run.topology.name, "with no state host, what is in use cannot be known")]
        )
    found, errors = run.hosts.each(observed.surveys, lambda host: run.hosts[host].call(read, run.fleet.weights.path))
    run.fail(problem for problem in unreachable if problem.where not in observed.held_hosts)
    run.fail(problem for error in errors.values() for problem in error.problems)
    return plan_prune(run.fleet, observed, found)


def described(item: Artifact) -> str:
    return f"{item.kind.value} {item.name} ({size(item.bytes)})"
