"""Ends a deploy or a rollback, whether it succeeded or not: the last changes to the fleet, and then the summary."""

from __future__ import annotations

from gaudi_fleet.errors import Problem
from gaudi_fleet.report.endpoints import service_lines
from gaudi_fleet.run import balancers, ledger
from gaudi_fleet.run.state import Run


def conclude(run: Run) -> None:
    """Finish the run, release the lock and print the summary. Under pyinfra, this comes after all of its own output."""
    tidy(run)
    run.hosts.close()
    nothing_to_do = not run.proposal.hosts and not run.problems
    if not (run.locked or nothing_to_do):  # A dry run, a plan that was declined, or errors that are shown already.
        return
    run.display.say("")
    for line in service_lines(run.fleet, run.observed, run.secrets.credentials.certificate):
        run.display.say(line)
    for warning in run.warnings:
        run.display.say(f"warning: {warning}", "yellow")
    for problem in run.problems:
        run.display.say(str(problem), "red")
    if run.locked:
        run.display.say("FAILED" if run.problems else "Done.", "bold red" if run.problems else "green")


def tidy(run: Run) -> None:
    """Remove retired replicas from the balancers and record the result in the ledger, once for each run."""
    if not run.locked or run.finished:
        return
    run.finished = True
    run.refresh()
    reported = {problem.where for problem in run.problems} | run.failed | run.observed.held_hosts
    run.fail(Problem(host, why) for host, why in run.observed.unreachable.items() if host not in reported)
    if not run.aborted and run.proposal.plan.steps:
        balancers.configure(run, pending=())
    if not run.aborted:
        ledger.note_applied(run)
    ledger.write(run, "failed" if run.problems else "done")
