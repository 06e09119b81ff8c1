"""Limiting who may reach engines and gates."""

from __future__ import annotations

from gaudi_fleet.agent.host import firewall as host_firewall
from gaudi_fleet.roles.adapter import once
from gaudi_fleet.run.state import Run


@once("Limit engine and gate ports", lambda run: run.proposal.firewalls)
def firewall(run: Run) -> None:
    """A host that fails here gets no new replica, which would be open to everybody."""

    def apply(host: str) -> None:
        if table := run.proposal.firewalls[host]:
            run.hosts[host].call(host_firewall.apply, table.files, table.admitted)
        else:
            run.hosts[host].call(host_firewall.remove)

    _, errors = run.hosts.each(run.proposal.firewalls, apply)
    for host, error in errors.items():
        run.fail(error.problems, host)
