"""The `replica` role: updates the agent, the systemd units and replicas' settings. It restarts no engine."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from gaudi_fleet.agent.host import systemd
from gaudi_fleet.agent.paths import UNITS
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.remote import zipapp
from gaudi_fleet.roles.step import on_each_host, once
from gaudi_fleet.run import trials
from gaudi_fleet.run.state import Run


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


@once("Try new probes and timers", lambda proposal: {key.host for key in proposal.plan.on_trial}, in_rollback=True)
def try_settings(run: Run) -> None:
    run.refresh()
    services = {service.name: service for service in run.proposal.plan.services if service.trial}
    run.hosts.each(services, lambda name: trials.carry_out(run, services[name]))
