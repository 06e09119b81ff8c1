"""Checks a fleet file against its inventory: hosts, groups, addresses, and whether there can be enough cards."""

from __future__ import annotations

import ipaddress
import re
import socket
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import InputError, Problem, Suggester
from gaudi_fleet.plan.observed import Topology
from gaudi_fleet.plan.targets import hosts_of
from gaudi_fleet.spec.model import Fleet

CARDS_PER_HOST = 8  # A host may have fewer, which only its survey shows.


def check_inventory(fleet: Fleet, topology: Topology) -> None:
    """Raise an InputError with every mismatch that can be found without contacting a host."""
    problems = [*_hosts(fleet, topology), *_addresses(topology), *_services(fleet, topology)]
    # Cards are counted only once the hosts are right, since a misspelt group would also read as too few cards.
    if problems := problems or list(_cards(fleet, topology)):
        raise InputError(problems)


def address_notes(topology: Topology) -> Iterator[str]:
    """Yield a note for each Gaudi host whose address may or may not work, which only the network can show."""
    balancer_at = {_canonical(topology.addresses[balancer]): balancer for balancer in topology.balancers}
    for host in (host for host in topology.gaudi if topology.balancers and host not in topology.balancers):
        address, next_step = topology.addresses[host], f"otherwise give {host} the host data `fleet_address`"
        if balancer := balancer_at.get(_canonical(address)):
            yield f"{host} has the address of the balancer {balancer}, which must forward its ports; {next_step}"
        elif address == topology.aliases.get(host):
            yield f"the balancers must be able to look up {address}, as they cannot use its SSH HostName; {next_step}"


def with_known_aliases(topology: Topology, known: Collection[str]) -> Topology:
    """Use a host's own name in place of its HostName wherever the balancers can look that name up.

    A name that the fleet's own network knows is the better address: the HostName may be on a management network.
    """
    return replace(
        topology,
        addresses={**topology.addresses, **{host: name for host, name in topology.aliases.items() if name in known}},
    )


def check_names(topology: Topology, found: Mapping[str, Mapping[str, str]], new_hosts: Collection[str]) -> None:
    """Refuse a new Gaudi host whose address does not resolve on a balancer, or resolves to another Gaudi host's.

    `found` maps each balancer that answers to the IPv4 addresses that it resolves the hosts' addresses to. Hosts that
    serve already are not checked, so that a name server which is down stops no deploy.
    """
    problems: dict[str, Problem] = {}
    for balancer, resolved in found.items():
        ip_of = {host: resolved.get(topology.addresses[host]) for host in topology.gaudi}
        for host in (host for host in topology.gaudi if host in new_hosts):
            others = [other for other in topology.gaudi if other != host and ip_of[other] == ip_of[host]]
            if ip_of[host] is None:
                what = f"{topology.addresses[host]} has no IPv4 address on the balancer {balancer}"
            elif others:
                what = f"it and {others[0]} have one address, {ip_of[host]}, on the balancer {balancer}"
            else:
                continue
            problems.setdefault(host, Problem(host, what, "give it the host data `fleet_address`"))
    if problems:
        raise InputError(problems.values())


def is_ipv4_or_name(address: str) -> bool:
    if re.fullmatch(r"[0-9.]+", address):
        return _ipv4(address) is not None
    return re.fullmatch(r"[A-Za-z0-9_.-]+", address) is not None


def is_loopback(address: str) -> bool:
    """Whether this address means the machine that uses it."""
    if ip := _ipv4(address):
        return ip.is_loopback or ip.is_unspecified
    return re.fullmatch(r"(.+\.)?localhost(\.localdomain)?\.?|::1", address.lower()) is not None


def _canonical(address: str) -> str:
    """Spell an address in one way, so that two can be compared."""
    return str(_ipv4(address) or address.lower().rstrip("."))


def _ipv4(address: str) -> ipaddress.IPv4Address | None:
    """Parse an IPv4 address as the C library does, which also accepts short forms such as 127.1."""
    try:
        return ipaddress.IPv4Address(socket.inet_aton(address))
    except (OSError, ValueError):
        return None


def _hosts(fleet: Fleet, topology: Topology) -> Iterator[Problem]:
    if not topology.gaudi:
        yield Problem(topology.name, "the group `gaudi` has no host", "list the Gaudi hosts in it")
    if not topology.state_hosts:
        yield Problem(
            topology.name, "there is nowhere to keep the ledger", "add a group `balancers`, or set `state_hosts`"
        )
    near_host = Suggester(topology.addresses, "add it there")
    for host in topology.state_hosts:
        if host not in topology.addresses:
            yield Problem(str(fleet.path), f"state_hosts: {host} is not in the inventory", near_host(host))
    gaudi = set(topology.gaudi)
    gaudi_groups = {group: hosts for group, hosts in topology.groups.items() if not gaudi.isdisjoint(hosts)}
    near_group = Suggester(gaudi_groups, "add it there")
    for group in fleet.provision.drivers:
        if group not in gaudi_groups:
            what = f"provision.drivers: the inventory has no group {group} with a Gaudi host"
            yield Problem(str(fleet.path), what, near_group(group))


def _addresses(topology: Topology) -> Iterator[Problem]:
    """Check the addresses that balancers connect to. A balancer's own may be anything, as we never connect to it."""
    first: dict[str, str] = {}
    for host in dict.fromkeys(topology.gaudi) if topology.balancers else ():
        address, next_step = topology.addresses[host], f"give {host} the host data `fleet_address`"
        if not is_ipv4_or_name(address):
            what = f"{address!r} is not a name or an IPv4 address, which is all that vLLM listens on"
            yield Problem(topology.name, what, next_step)
        elif is_loopback(address) and topology.balancers != (host,):
            what = f"{host} has the loopback address {address}, at which a balancer would reach only itself"
            yield Problem(topology.name, what, next_step)
        elif (other := first.setdefault(_canonical(address), host)) != host:
            what = f"two Gaudi hosts, {other} and {host}, have one address, {address}"
            yield Problem(topology.name, what, "give each the host data `fleet_address`")


def _services(fleet: Fleet, topology: Topology) -> Iterator[Problem]:
    gaudi = set(topology.gaudi)
    near_host, near_group = Suggester(topology.gaudi, "add it there"), Suggester(topology.groups, "add it there")
    for service in fleet.services.values():
        if isinstance(service.hosts, str):
            if service.hosts not in topology.groups:
                what = f"hosts: the inventory has no group {service.hosts}"
                yield Problem(service.where, what, near_group(service.hosts))
            continue
        for host in service.hosts or ():
            if host not in gaudi:
                yield Problem(service.where, f"hosts: {host} is not in the group `gaudi`", near_host(host))


def _cards(fleet: Fleet, topology: Topology) -> Iterator[Problem]:
    """Check, for each set of hosts that a service may use, that the services confined to that set fit on it."""
    pools = {name: frozenset(hosts_of(service, topology)) for name, service in fleet.services.items()}
    for pool in dict.fromkeys((*pools.values(), frozenset(topology.gaudi))):
        services = [fleet.services[name] for name, hosts in pools.items() if hosts <= pool]
        needed, available = sum(each.replicas * each.launch.cards for each in services), CARDS_PER_HOST * len(pool)
        if needed > available:
            sums = ", ".join(f"{each.name} {each.replicas} x {each.launch.cards}" for each in services)
            what = f"{needed} cards are needed ({sums}), and at most {available} are free on {count(len(pool), 'host')}"
            yield Problem(services[-1].where, what, "add a host, or lower `replicas`")
            return
