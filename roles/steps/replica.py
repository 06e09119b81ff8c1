"""The `replica` role: updates systemd units, replica settings and the agent (gaudi-fleet's program on each host).

It also sends hosts the reference logprobs for the drift probe, and tries changed probes and timers on the running
replicas. It restarts no vLLM engine.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from gaudi_fleet.agent.host import systemd
from gaudi_fleet.agent.paths import UNITS
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan import canaries
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.remote import zipapp
from gaudi_fleet.roles.step import on_each_host, once
from gaudi_fleet.run import references, trials
from gaudi_fleet.run.state import Run


def _reference_hosts(proposal: Proposal) -> set[str]:
    return {host for planned in proposal.references.values() for host in planned.hosts}


def _describe_references(proposal: Proposal, host: str) -> Iterator[str]:
    """Describe the drift references to write, except for a service that starts a replica, whose plan covers that."""
    starting = {step.service for step in proposal.plan.steps if step.new}
    if names := [name for name, each in proposal.references.items() if host in each.hosts and name not in starting]:
        yield f"write the drift probe's reference for {', '.join(names)}"


@once("Send the drift probe's references", _reference_hosts, _describe_references, in_rollback=True)
def send_references(run: Run) -> None:
    planned = run.proposal.references
    _, errors = run.hosts.each(planned, lambda name: references.distribute(run, planned[name]))
    if errors:
        raise FleetError(problem for error in errors.values() for problem in error.problems)


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    if units := proposal.units.get(host):
        if units.agent:
            yield "install the agent"
        if units.files:
            yield f"write {', '.join(str(Path(file.path).relative_to(UNITS)) for file in units.files)}"
    on_trial = [key.name for key in proposal.plan.on_trial if key.host == host]
    if names := dict.fromkeys([*(replica.name for replica in (units.records if units else ())), *on_trial]):
        yield f"new settings for {', '.join(names)}, with no restart"


@on_each_host("Update the agent, units and settings", lambda proposal: proposal.units, _describe, in_rollback=True)
def update_units(run: Run, host: str) -> None:
    changes = run.proposal.units[host]
    run.hosts[host].call(systemd.converge, zipapp.build().name, changes.files, changes.records)
    run.update(canaries.with_marks_of({host: changes.records}, run.observed))


@once("Try new probes and timers", lambda proposal: {key.host for key in proposal.plan.on_trial}, in_rollback=True)
def try_settings(run: Run) -> None:
    run.refresh()
    services = {service.name: service for service in run.proposal.plan.services if service.trial}
    run.hosts.each(services, lambda name: trials.carry_out(run, services[name]))
