"""The `preflight` role: repairs gaudi-fleet's damaged files on hosts, and fails the hosts whose checks found a fault.

It copies the agent, the program that gaudi-fleet runs on hosts, to those that pass.
"""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.host import damage
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.remote import zipapp
from gaudi_fleet.roles.step import on_each_host, once
from gaudi_fleet.run.agent import put_agent
from gaudi_fleet.run.state import Run


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    if files := proposal.repairs.get(host):
        yield f"mend {', '.join(files)}"


@once("Mend damaged files", lambda proposal: proposal.repairs, _describe, in_rollback=True)
def mend_files(run: Run) -> None:
    """Repair damaged files. The step is fleet-wide so that it reaches held hosts, whose hold files may be damaged."""

    def mend(host: str) -> None:
        put_agent(run, host)
        run.hosts[host].call(damage.mend, run.proposal.repairs[host], damage.Owner(run.fleet.name, zipapp.build().name))

    for host, error in run.hosts.each(run.proposal.repairs, mend)[1].items():
        run.fail(error.problems, host)


def _hosts(proposal: Proposal) -> set[str]:
    return {*proposal.workers, *proposal.plan.targets, *proposal.plan.failed_hosts}


@on_each_host("Check hosts", _hosts, in_rollback=True)
def check_host(run: Run, host: str) -> None:
    """Fail a host whose checks found a fault, or else copy the agent to it. The checks ran as part of the plan."""
    if host in run.proposal.plan.failed_hosts:
        raise FleetError(problem for problem in run.proposal.plan.problems if problem.where == host)
    put_agent(run, host)
