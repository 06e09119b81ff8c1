"""Checks that a host is out of use before `gaudi-fleet uninstall` removes gaudi-fleet from it.

It also computes what the fleet's state and deployment record will be once that host is gone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from gaudi_fleet.agent.model.applied import Applied
from gaudi_fleet.agent.paths import BALANCER_UNIT
from gaudi_fleet.errors import FleetError, InputError, Problem, suggest
from gaudi_fleet.plan.ledger import deputies
from gaudi_fleet.plan.observed import Observed, Topology


def check_name(topology: Topology, host: str) -> None:
    if host not in topology.hosts:
        otherwise = "a host that has left the inventory must be put back into its group for this"
        raise InputError(Problem(host, "is not a host of this fleet", suggest(host, topology.hosts, otherwise)))


def refuse_if_in_use(observed: Observed, host: str) -> None:
    """Raise FleetError unless the host answers, serves nothing, and has no work under way."""
    if host not in observed.surveys:
        for_good = f"if it is gone for good, take it out of the inventory and deploy with `--data forget={host}`"
        raise FleetError(Problem(host, observed.unreachable[host], for_good))
    if problems := list(_uses(observed, host)):
        raise FleetError(problems)


def bare_hosts(observed: Observed) -> list[str]:
    """Return the hosts that have nothing of ours, such as those uninstalled before. Nothing is written to them."""
    return [host for host, each in observed.surveys.items() if not (each.fleet or each.ledger or each.replicas)]


def without(observed: Observed, hosts: Collection[str]) -> Observed:
    """Return the observed fleet without these hosts, keeping what their copies of the ledger record."""

    def others(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in hosts)

    was = observed.topology
    topology = replace(was, gaudi=others(was.gaudi), balancers=others(was.balancers))
    surveys = {host: survey for host, survey in observed.surveys.items() if host not in hosts}
    rest = Observed(replace(topology, state_hosts=others(was.state_hosts)), surveys, observed.unreachable)
    # Every run merges the copies of all hosts, so any of them can stand in for the last state host.
    state_hosts = rest.topology.state_hosts or tuple(deputies(rest)[:1])
    return replace(rest, topology=replace(topology, state_hosts=state_hosts), remembered=observed.ledger)


def applied_without(applied: Applied, host: str, state_hosts: tuple[str, ...]) -> Applied:
    """Return the record of what was deployed without a host, which `heal` then neither misses nor uses."""
    gaudi, balancers, keepers = (
        tuple(name for name in names if name != host)
        for names in (applied.gaudi, applied.balancers, applied.state_hosts)
    )
    keepers = keepers or tuple(name for name in state_hosts if name in applied.addresses)
    return replace(applied, gaudi=gaudi, balancers=balancers, state_hosts=keepers)


def _uses(observed: Observed, host: str) -> Iterator[Problem]:
    survey, hold = observed.surveys[host], f"gaudi-fleet hold {observed.topology.name} {host} --reason '...'"
    unheld = [each.replica.name for each in survey.replicas if not observed.hold_on(host, each.replica.name)]
    if unheld:
        next_step = f"move them with `hosts` in the fleet file and deploy, or drain them: {hold}"
        yield Problem(host, f"has the replicas {', '.join(unheld)}", next_step)
    yield from (Problem(host, f"{job.name} of an earlier run is still going", "wait for it") for job in survey.jobs)
    if host not in observed.running_balancers or not any(existing.gate_open for existing in observed.replicas):
        return
    if observed.running_balancers.keys() <= {host, *observed.held_hosts}:
        next_step = f"add another or remove the services; if you have a balancer of your own, stop {BALANCER_UNIT}"
        yield Problem(host, "is the last balancer that is in service", next_step)
    elif host not in observed.held_hosts:
        yield Problem(host, "is a balancer that clients may be using", f"drain it first: {hold}")
