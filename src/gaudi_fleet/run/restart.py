"""Carries out `gaudi-fleet restart`, a rolling restart that downloads nothing and leaves HAProxy as it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gaudi_fleet.agent.model.ledger import UNFINISHED
from gaudi_fleet.plan import restarts
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.run import ledger, planning
from gaudi_fleet.run.hold import lock_and_read
from gaudi_fleet.run.state import Run


def restart(run: Run, steps: Sequence[Callable[[Run], None]], dry: bool) -> None:
    """Show the plan, and unless it is `dry`, carry it out with these steps of a deploy."""
    if dry:
        planning.read_fleet(run, wait=False)
    else:
        lock_and_read(run)
    plan = restarts.plan(run.fleet, run.observed, run.subject)
    run.proposal = Proposal(plan, {}, {}, {}, {}, {}, frozenset(), frozenset())
    planning.show(run)
    if dry or not plan.steps:
        return
    run.changes += [
        f"{service.name}: restart {', '.join(step.replica.name for step in service.steps)}"
        for service in plan.services
        if service.steps
    ]
    ledger.write(run, UNFINISHED)
    for step in steps:
        step(run)
    run.refresh()
    if not run.problems:
        run.fail(restarts.not_back(plan, run.observed))
    ledger.write(run, "failed" if run.problems else "done")
    run.display.say(*(("FAILED", "bold red") if run.problems else ("Done.", "green")))
