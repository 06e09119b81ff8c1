"""The `preflight` role: mends damaged files, fails the hosts whose checks found a fault, and copies the agent."""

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
    """This is one step for the whole fleet, so that it reaches held hosts, whose holds may be what is damaged."""

    def mend(host: str) -> None:
        put_agent(run, host)
        run.hosts[host].call(damage.mend, run.proposal.repairs[host], damage.Owner(run.fleet.name, zipapp.build().name))

    for host, error in run.hosts.each(run.proposal.repairs, mend)[1].items():
        run.fail(error.problems, host)


def _hosts(proposal: Proposal) -> set[str]:
    return {*proposal.workers, *proposal.plan.targets, *proposal.plan.failed_hosts}


@on_each_host("Check hosts", _hosts, in_rollback=True)
def check_host(run: Run, host: str) -> None:
    """The checks have already run, as part of the plan. This step only acts on their result."""
    if host in run.proposal.plan.failed_hosts:
        raise FleetError(problem for problem in run.proposal.plan.problems if problem.where == host)
    put_agent(run, host)
