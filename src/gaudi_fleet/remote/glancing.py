"""A quick look at every host, which does not wait out one that is down."""

from __future__ import annotations

from collections.abc import Mapping

import gevent

from gaudi_fleet.agent.model.replica import Receipt
from gaudi_fleet.agent.queries import status
from gaudi_fleet.agent.queries.status import HostStatus
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.remote.hosts import Hosts

PATIENCE = 4

Receipts = Mapping[tuple[str, str], Receipt]  # by host and replica


def look(hosts: Hosts, patience: int = PATIENCE) -> tuple[Observed, Receipts]:
    """Gives up on the rest once no host has answered for `patience` seconds.

    A fixed deadline would have to allow for the largest fleet, the slowest bastion and a password prompt.
    """
    glances: dict[str, HostStatus] = {}
    unreachable: dict[str, str] = {}

    def ask(host: str) -> None:
        try:
            found = hosts[host].call(status.read, host in hosts.topology.balancers)
        except FleetError as error:
            unreachable[host] = error.problems[0].what
            return
        if found.survey.fleet in (None, hosts.fleet.name):
            glances[host] = found
        else:
            unreachable[host] = f"belongs to the fleet {found.survey.fleet}, not to {hosts.fleet.name}"

    waiting = {gevent.spawn(ask, host): host for host in hosts.topology.hosts}
    while waiting and (done := gevent.wait(list(waiting), patience if glances else None, count=1)):
        del waiting[done[0]]
        done[0].get()
    gevent.killall(list(waiting))
    for host in waiting.values():
        unreachable[host] = hosts[host].lost = f"cannot be reached (no answer {patience} s after the others)"
    hosts.settle_addresses()  # only now, so that a silent balancer is not waited for

    surveys = {host: glances[host].survey for host in hosts.topology.hosts if host in glances}
    receipts = {(host, name): receipt for host, found in glances.items() for name, receipt in found.receipts.items()}
    return Observed(hosts.topology, surveys, dict(sorted(unreachable.items()))), receipts
