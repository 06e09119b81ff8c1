"""Updates the agent, the gates and the units. Nothing here restarts an engine."""

from __future__ import annotations

from gaudi_fleet.agent.host import systemd
from gaudi_fleet.remote import zipapp
from gaudi_fleet.roles.adapter import on_each_host
from gaudi_fleet.run.state import Run


@on_each_host("Update the agent, units and settings", lambda run: run.proposal.units)
def replica(run: Run, host: str) -> None:
    changes = run.proposal.units[host]
    run.hosts[host].call(systemd.converge, zipapp.build().name, changes.files, changes.records)
