"""Whether a fleet file and an inventory suit each other, as far as can be told with no network."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator

from gaudi_fleet.agent.words import count
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.plan.observed import Site
from gaudi_fleet.plan.targets import hosts_of
from gaudi_fleet.spec.model import Fleet

CARDS_PER_HOST = 8  # at most


def check_site(fleet: Fleet, site: Site) -> None:
    if problems := [*_hosts(fleet, site), *_services(fleet, site)] or list(_cards(fleet, site)):
        raise InputError(problems)


def _hosts(fleet: Fleet, site: Site) -> Iterator[Problem]:
    if not site.gaudi:
        yield Problem(site.name, "the group `gaudi` has no host", "list the Gaudi hosts in it")
    if not site.state_hosts:
        yield Problem(site.name, "there is nowhere to keep the ledger", "add a group `balancers`, or set `state_hosts`")
    for host in site.state_hosts:
        if host not in site.addresses:
            yield Problem(
                str(fleet.path), f"state_hosts: {host} is not in the inventory", nearest(host, site.addresses)
            )
    for group in fleet.provision.drivers:
        if set(site.gaudi).isdisjoint(site.groups.get(group, ())):
            what = f"provision.drivers: the inventory has no group {group} with a Gaudi host"
            yield Problem(str(fleet.path), what, nearest(group, set(site.groups) - {group}))
    for host in site.gaudi if site.balancers else ():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", site.addresses[host]):
            what = f"{site.addresses[host]!r} is not a name or an IPv4 address, which is all that vLLM listens on"
            yield Problem(site.name, what, f"give {host} the host data `fleet_address`")


def _services(fleet: Fleet, site: Site) -> Iterator[Problem]:
    for service in fleet.services.values():
        if isinstance(service.hosts, str):
            if service.hosts not in site.groups:
                what = f"hosts: the inventory has no group {service.hosts}"
                yield Problem(service.where, what, nearest(service.hosts, site.groups))
            continue
        for host in service.hosts or ():
            if host not in site.gaudi:
                yield Problem(service.where, f"hosts: {host} is not in the group `gaudi`", nearest(host, site.gaudi))


def _cards(fleet: Fleet, site: Site) -> Iterator[Problem]:
    """For each set of hosts that a service may use: the services confined to it must fit."""
    pools = {name: frozenset(hosts_of(service, site)) for name, service in fleet.services.items()}
    for pool in dict.fromkeys((*pools.values(), frozenset(site.gaudi))):
        services = [fleet.services[name] for name, hosts in pools.items() if hosts <= pool]
        needed, there = sum(each.replicas * each.launch.cards for each in services), CARDS_PER_HOST * len(pool)
        if needed > there:
            sums = ", ".join(f"{each.name} {each.replicas} x {each.launch.cards}" for each in services)
            what = f"{needed} cards are needed ({sums}), and at most {there} are free on {count(len(pool), 'host')}"
            yield Problem(services[-1].where, what, "add a host, or lower `replicas`")
            return


def nearest(name: str, known: Iterable[str], otherwise: str = "add it there") -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"did you mean {close[0]}?" if close else otherwise
