"""Decides which Gaudi hosts get an nftables firewall on their vLLM and health-check ports, and whom each one admits."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from gaudi_fleet.agent.model.firewall import Addresses, Peers
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.host_files import differs
from gaudi_fleet.plan.observed import Observed, Topology
from gaudi_fleet.plan.targets import hosts_of
from gaudi_fleet.render.firewall import FirewallTable, network, table
from gaudi_fleet.spec.model import Fleet


@dataclass(frozen=True)
class Callers:
    """The clients that one host's firewall should admit."""

    admitted: Addresses  # keyed by balancer, and by entry of `allow_from`
    unresolved: tuple[str, ...] = ()  # the entries of `allow_from` that do not resolve on the host


def guarded_hosts(fleet: Fleet, observed: Observed) -> frozenset[str]:
    """Return the hosts that need a firewall.

    With `allow_from`, those are all Gaudi hosts. Otherwise they are those on which a service with API keys runs or
    may run, since an engine's own port asks for no key.
    """
    if not _firewall_applies(fleet, observed.topology):
        return frozenset()
    if fleet.allow_from is not None:
        return frozenset(observed.topology.gaudi)
    keyed = [service for service in fleet.services.values() if fleet.needs_key(service)]
    running = {existing.host for service in keyed for existing in observed.by_service.get(service.name, ())}
    return frozenset(running.union(*(hosts_of(service, observed.topology) for service in keyed)))


def peers(fleet: Fleet, topology: Topology, host: str) -> Peers:
    """Return the names that a host's survey must resolve, and the addresses whose routes it must look up.

    A name has to be resolved on the Gaudi host that will admit it, and only a balancer knows its own source address.
    """
    if not _firewall_applies(fleet, topology):
        return Peers()
    names = [*(topology.addresses[each] for each in topology.balancers), *(fleet.allow_from or ())]
    return Peers(
        names=tuple(name for name in names if network(name) is None) if host in topology.gaudi else (),
        targets=tuple(topology.addresses[each] for each in topology.gaudi) if host in topology.balancers else (),
    )


def callers(fleet: Fleet, observed: Observed, host: str) -> Callers:
    """Return the addresses that a host should admit. A name that does not resolve now keeps its earlier addresses."""
    topology, firewall = observed.topology, observed.surveys[host].firewall

    def addresses(name: str) -> tuple[str, ...]:
        return (name,) if network(name) else firewall.resolved.get(name, ())

    admitted = {name: addresses(name) or firewall.admitted.get(name, ()) for name in fleet.allow_from or ()}
    for balancer in topology.balancers:
        survey = observed.surveys.get(balancer)
        named = addresses(topology.addresses[balancer])
        routed = survey.firewall.routes.get(topology.addresses[host], ()) if survey else ()
        earlier = () if routed else firewall.admitted.get(balancer, ())
        admitted[balancer] = tuple(sorted({*named, *routed, *earlier, *admitted.get(balancer, ())}))
    return Callers(
        {name: found for name, found in admitted.items() if found},
        tuple(name for name in fleet.allow_from or () if not addresses(name)),
    )


def _merged(before: Addresses, wanted: Addresses) -> Addresses:
    return {name: tuple(sorted({*before.get(name, ()), *wanted.get(name, ())})) for name in {**before, **wanted}}


def _unresolved(name: str, hosts: Iterable[str]) -> Problem:
    what = f"{name} does not resolve on {', '.join(hosts)}, and keeps only the addresses that it had there"
    return Problem("allow_from", what, "correct the name, or give an address")


def notes(fleet: Fleet, topology: Topology) -> Iterator[str]:
    """Yield a note for each security setting that has no effect, because the inventory has no balancer."""
    if topology.balancers:
        return
    if fleet.front_door:
        yield "`endpoint` and `keys` take effect on our balancers, and this inventory has none: engines ask for no key"
    elif _has_keys(fleet) or fleet.certificate:
        yield "`api_keys` and `tls` take effect on our balancers, and this inventory has none: engines ask for no key"
    if (_has_keys(fleet) or fleet.allow_from is not None) and not fleet.allow_from:
        yield "engine ports stay open, since a firewall would let nobody in; name your own balancers in `allow_from`"


def _firewall_applies(fleet: Fleet, topology: Topology) -> bool:
    """Whether the fleet file calls for a firewall, and there is any client for it to admit."""
    return (fleet.allow_from is not None or _has_keys(fleet)) and bool(topology.balancers or fleet.allow_from)


def _has_keys(fleet: Fleet) -> bool:
    return any(map(fleet.needs_key, fleet.services.values()))


@dataclass(frozen=True)
class Firewalls:
    """The firewall changes of a run, with the problems and notes that the plan shows for them."""

    changes: Mapping[str, FirewallTable | None] = field(default_factory=dict)  # by host; None removes the host's table
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()


def firewalls(fleet: Fleet, observed: Observed, changeable: Collection[str]) -> Firewalls:
    """Decide each host's nftables table.

    A host that is not `changeable` keeps every address that it admits, but still admits a new balancer, which could
    otherwise not reach its replicas.
    """
    guarded = guarded_hosts(fleet, observed)
    changes: dict[str, FirewallTable | None] = {}
    hosts_by_unresolved_name: dict[str, list[str]] = {}
    outdated = []
    for host in (host for host in observed.topology.gaudi if host in observed.surveys):
        survey, wanted = observed.surveys[host], None
        if host in guarded:
            allowed = callers(fleet, observed, host)
            for name in allowed.unresolved:
                hosts_by_unresolved_name.setdefault(name, []).append(host)
            if not allowed.admitted:
                continue  # An empty list would lock everybody out.
            wanted = table(allowed.admitted)
        if host not in changeable:
            goal, wanted = wanted, _widened(survey, wanted)
            outdated += [host] if goal != wanted or (wanted is None and survey.firewall.present) else []
        if (wanted or host in changeable) and not _is_current(survey, wanted):
            changes[host] = wanted
    deferred = [f"the firewall of {', '.join(outdated)} is not as the fleet file says, and is left for another run"]
    return Firewalls(
        changes,
        tuple(_unresolved(name, hosts) for name, hosts in hosts_by_unresolved_name.items()),
        (*notes(fleet, observed.topology), *(deferred if outdated else ())),
    )


def _widened(survey: Survey, wanted: FirewallTable | None) -> FirewallTable | None:
    """Return the host's present table plus the wanted addresses, or None if either table does not exist."""
    if wanted is None or not survey.firewall.present:
        return None
    return table(_merged(survey.firewall.admitted, wanted.admitted))


def _is_current(survey: Survey, wanted: FirewallTable | None) -> bool:
    found = survey.firewall
    if wanted is None:
        return not found.present
    return found.intact and found.admitted == wanted.admitted and not any(differs(f, survey) for f in wanted.files)
