"""Ends a deploy, a rollback or a canary's promotion, whether or not it succeeded.

It updates the load balancers and the ledger (the deployment record) a last time, and prints the summary.
"""

from __future__ import annotations

from collections.abc import Iterable

from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import availability
from gaudi_fleet.report import canary
from gaudi_fleet.report.endpoints import service_lines, serving_line
from gaudi_fleet.run import balancers, ledger
from gaudi_fleet.run.state import Run, RunKind


def conclude(run: Run) -> None:
    """Finish the run, release the lock and print the summary. Under pyinfra, this comes after all of its own output."""
    tidy(run)
    run.hosts.close()
    nothing_to_do = not run.proposal.hosts and not run.problems
    if not (run.locked or nothing_to_do):  # A dry run, a plan that was declined, or errors that are shown already.
        return
    if nothing_to_do:
        run.problems += availability.of_run(run.observed, run.proposal.plan)
    run.display.say("")
    for host in sorted(run.observed.held_hosts.intersection(run.observed.unreachable)):
        run.display.say(f"note: {host} is held, and does not answer")
    for line in _summary(run):
        run.display.say(line)
    for warning in run.warnings:
        run.display.say(f"warning: {warning}", "yellow")
    for problem in run.problems:
        run.display.say(str(problem), "red")
    for service, existing in availability.paused(run.observed, run.proposal.plan).items():
        for line in canary.lines(canary.row(service, existing), run.topology.name):
            run.display.say(line)
    if run.locked:
        run.display.say(_last_line(run), "bold red" if run.problems else "green")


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
        _judge(run)
    ledger.write(run, "failed" if run.problems else "done")


def _summary(run: Run) -> Iterable[str]:
    """Return the summary's lines. A promotion gets no `curl` line, since the ledger records too little for one."""
    if run.kind is RunKind.PROMOTE:
        return [serving_line(each.target.service, run.observed) for each in run.proposal.plan.services if each.target]
    return service_lines(run.fleet, run.observed, run.secrets.credentials.certificate)


def _judge(run: Run) -> None:
    """Fail the run unless clients can reach every replica that it planned, even if all of its steps succeeded."""
    observed, plan = run.observed, run.proposal.plan
    run.fail(availability.of_run(observed, plan))
    if not run.problems and observed.topology.limit is None:
        what = "does not have all its replicas on the release that was planned"
        run.fail(Problem(name, what, "run this again") for name in availability.incomplete(observed, plan))


def _last_line(run: Run) -> str:
    if run.problems:
        return "FAILED"
    if left := availability.incomplete(run.observed, run.proposal.plan):
        return f"Done within --limit. A run without it has more to do for {', '.join(left)}."
    paused = availability.paused(run.observed, run.proposal.plan)
    return f"Paused after the canary of {', '.join(paused)}." if paused else "Done."
