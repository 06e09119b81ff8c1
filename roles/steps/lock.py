"""The `lock` role: takes the fleet-wide deploy lock, checks that the plan is still valid, and opens a history entry."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.report.plan import headline
from gaudi_fleet.roles.step import once
from gaudi_fleet.run import checkout, hold, ledger, planning
from gaudi_fleet.run.state import Run, RunKind


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    if host in proposal.holds:
        yield "write its holds"


@once("Lock the fleet", lambda proposal: proposal.hosts, _describe, in_rollback=True)
def lock_fleet(run: Run) -> None:
    run.hosts.lock(run.owner, run.command)
    _plan_again(run)
    run.locked = True
    run.deployed, run.balancing = run.proposal.deployed, run.proposal.balancing
    if run.kind is RunKind.DEPLOY and (commit := checkout.commit_of(run.fleet.path)):
        run.commit, run.dirty = commit, checkout.is_dirty(run.fleet.path)
    run.changes += _history_lines(run.proposal)
    ledger.write(run, "unfinished", run.proposal.plan.steps)
    ledger.write_blueprints(run)
    # A host that was held (cordoned) while unreachable must be told so before a balancer lists its replicas again.
    for host, holds in run.proposal.holds.items():
        hold.deliver(run, host, holds)


def _plan_again(run: Run) -> None:
    """Read the hosts and plan again under the lock, because another run may have ended since the plan was shown."""
    shown = run.proposal
    planning.read_and_plan(run, wait=True)
    if _essentials(run.proposal) != _essentials(shown):
        if run.confirmed:
            what = "the fleet has changed since the plan was shown"
            raise FleetError(Problem(run.topology.name, what, "run it again"))
        run.display.say("The fleet has changed meanwhile. The plan now:")
        planning.show(run)
    run.fail(run.proposal.plan.problems)


def _essentials(proposal: Proposal) -> object:
    """Return the parts of a proposal that must not change between the operator's confirmation and the run."""
    return proposal.plan.steps, proposal.hosts, proposal.setup.drivers, proposal.plan.on_trial


def _history_lines(proposal: Proposal) -> Iterator[str]:
    """Summarise the run for `gaudi-fleet history`. In a rollout, a host gets a line only if its driver changes."""
    plan = proposal.plan
    for service in plan.services:
        if service.steps:
            yield f"{service.name}: {' '.join(headline(service).split())}"
        yield from (f"{service.name}: {topic} {text}" for topic, text in service.access)
    for host, tasks in proposal.tasks.items():
        if not plan.steps or host in proposal.setup.drivers:
            yield f"{host}: {'; '.join(tasks)}"
