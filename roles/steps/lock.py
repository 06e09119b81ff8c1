"""Taking the lock, and making sure that the plan still holds."""

from __future__ import annotations

from gaudi_fleet.agent.jobs import hold
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.report.plan import headline, host_changes
from gaudi_fleet.roles.adapter import once
from gaudi_fleet.run import ledger
from gaudi_fleet.run.planning import show
from gaudi_fleet.run.state import Run


@once("Lock the fleet", lambda run: run.proposal.hosts)
def lock(run: Run) -> None:
    run.hosts.lock(run.owner, run.command)
    shown = run.proposal
    run.look(wait=True)
    if _gist(run.proposal) != _gist(shown):
        if run.confirmed:
            raise FleetError(
                Problem(run.topology.name, "the fleet has changed since the plan was shown", "run it again")
            )
        run.display.say("The fleet has changed meanwhile. The plan now:")
        show(run)
    run.fail(run.proposal.plan.problems)
    run.locked = True
    plan = run.proposal.plan
    run.changes += [f"{each.name}: {' '.join(headline(each).split())}" for each in plan.services if each.steps]
    run.changes += [
        f"{host}: {'; '.join(found)}"
        for host, found in host_changes(run.proposal).items()
        if not plan.steps or host in run.proposal.setup.drivers
    ]
    ledger.write(run, "unfinished", plan.steps)
    for host, holds in run.proposal.holds.items():  # before a balancer hears of that host's replicas again
        run.hosts[host].call(hold.put, holds)


def _gist(proposal: Proposal) -> object:
    return proposal.plan.steps, proposal.hosts, proposal.setup.drivers
