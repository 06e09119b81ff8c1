"""Brings HAProxy's configuration on each balancer up to date with the replicas that exist or are about to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gaudi_fleet.agent.host import haproxy as host_balancer
from gaudi_fleet.agent.host import systemd
from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.ledger import Placed
from gaudi_fleet.agent.queries import reach
from gaudi_fleet.agent.queries.reach import Gate
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import exposure_guard
from gaudi_fleet.plan.backends import backends
from gaudi_fleet.plan.host_files import balancer_is_stale
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.plan.observed import ObservedReplica
from gaudi_fleet.plan.preflight import check_balancer
from gaudi_fleet.remote import zipapp
from gaudi_fleet.render import haproxy
from gaudi_fleet.run.agent import put_agent
from gaudi_fleet.run.state import Run, RunKind


def configure(run: Run, pending: Sequence[ReplicaStep]) -> list[str]:
    """Update the outdated balancers, and return those that are still serving with an old configuration.

    The configuration includes the replicas that the `pending` steps will start.
    Only a deploy may change what clients see (services, ports and keys). Other commands change only the servers.
    """
    wanted = backends(run.fleet, run.observed, pending)
    configuration = haproxy.configuration(run.fleet, wanted, run.secrets.credentials)
    surveys, deployed = dict(run.observed.surveys), run.observed.ledger.deployed
    if deployed and deployed.front == configuration.front:
        run.balancing = configuration.description

    def apply(host: str) -> None:
        current, link = surveys[host].balancer or Balancer(), run.hosts[host]
        if run.kind is not RunKind.DEPLOY and not exposure_guard.is_as_deployed(run.observed, host, configuration):
            if set(current.servers) == set(configuration.servers):
                return
            what = "needs a new server list, but writing it would also apply undeployed services, ports or keys"
            raise FleetError(Problem(host, what, f"undo that edit of {run.fleet.path}, or deploy it first"))
        if problems := check_balancer(run.fleet, run.observed, host):
            raise FleetError(problems)
        link.call(reach.check_reach, _new_gates(run, wanted, current), run.fleet.timers.check_timeout)
        put_agent(run, host)
        link.call(host_balancer.apply, zipapp.build().name, configuration.files, configuration.description)
        surveys[host] = replace(
            surveys[host], balancer=link.call(host_balancer.survey), files=link.call(systemd.digests)
        )

    outdated = [host for host in run.observed.balancers_to_configure if balancer_is_stale(surveys[host], configuration)]
    _, errors = run.hosts.each([host for host in outdated if host not in run.excluded], apply)
    run.update(replace(run.observed, surveys=surveys))
    for host, error in errors.items():
        run.fail(error.problems, host)
    relied_on = run.observed.routing_balancers
    return [host for host in relied_on if host in errors or (host in outdated and host in run.excluded)]


def _new_gates(run: Run, wanted: Sequence[Placed], current: Balancer) -> tuple[Gate, ...]:
    """List the gates that are new to a balancer, which must prove that it can reach them. Silent hosts are left out."""
    open_gates = {existing.key for existing in run.observed.replicas if existing.gate_open}
    return tuple(
        Gate(each.address, each.replica.slot, (each.host, each.replica.name) in open_gates)
        for each in wanted
        if each.host in run.observed.surveys and haproxy.server_name(each) not in current.servers
    )


def knows(run: Run, existing: ObservedReplica) -> bool:
    """Whether every running balancer has this replica in its configuration."""
    return all(existing.server in each.servers for each in run.observed.running_balancers.values())
