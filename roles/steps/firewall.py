"""The `firewall` role: limits, with nftables, who may reach vLLM engines and their gates (health-check sidecars)."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.host import firewall as host_firewall
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.roles.step import once
from gaudi_fleet.run.state import Run


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    if table := proposal.firewalls.get(host):
        yield f"limit engine and gate ports to {', '.join(table.admitted)}"
    elif host in proposal.firewalls:
        yield "remove the firewall"


@once("Limit engine and gate ports", lambda proposal: proposal.firewalls, _describe, in_rollback=True)
def apply_firewalls(run: Run) -> None:
    """Load or remove each host's nftables table. A host that fails gets no new replica, as it would be exposed."""

    def apply(host: str) -> None:
        if table := run.proposal.firewalls[host]:
            run.hosts[host].call(host_firewall.apply, table.files, table.admitted)
        else:
            run.hosts[host].call(host_firewall.remove)

    _, errors = run.hosts.each([host for host in run.proposal.firewalls if host not in run.excluded], apply)
    for host, error in errors.items():
        run.fail(error.problems, host)
