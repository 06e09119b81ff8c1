"""Copies the agent, gaudi-fleet's program on the hosts, to a host that has another version of it or none."""

from __future__ import annotations

from gaudi_fleet.agent.host import install
from gaudi_fleet.remote import zipapp
from gaudi_fleet.run.state import Run


def put_agent(run: Run, host: str) -> None:
    """Copy the agent to a host that runs another version. Jobs and units need it on disk; plain calls do not."""
    agent = zipapp.build()
    if run.observed.surveys[host].agent != agent.name:
        run.hosts[host].call(install.put_agent, run.fleet.name, agent.name, agent.base64)
