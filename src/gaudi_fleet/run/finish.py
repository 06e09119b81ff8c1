"""The end of a run, however it went."""

from __future__ import annotations

from gaudi_fleet.errors import Problem
from gaudi_fleet.run import balancers, ledger
from gaudi_fleet.run.state import Run


def conclude(run: Run) -> None:
    """The summary comes last, after pyinfra's own tables."""
    tidy(run)
    run.hosts.close()
    if not run.locked:
        return
    run.display.say("")
    for service in run.fleet.services.values():
        serving = [
            existing.replica.current.label
            for existing in run.observed.by_service.get(service.name, [])
            if existing.serving
        ]
        labels = f" ({', '.join(sorted(set(serving)))})" if serving else ""
        run.display.say(f"{service.name}: {len(serving)} of {service.replicas} serving{labels}")
    for warning in run.warnings:
        run.display.say(f"warning: {warning}", "yellow")
    for problem in run.problems:
        run.display.say(str(problem), "red")
    run.display.say("FAILED" if run.problems else "Done.", "bold red" if run.problems else "green")


def tidy(run: Run) -> None:
    if not run.locked or run.finished:
        return
    run.finished = True
    run.refresh()
    named = {problem.where for problem in run.problems} | run.failed | run.observed.held_hosts
    run.fail(Problem(host, why) for host, why in run.observed.unreachable.items() if host not in named)
    if not run.aborted and run.proposal.plan.steps:
        balancers.configure(run, pending=())
    ledger.write(run, "failed" if run.problems else "done")
