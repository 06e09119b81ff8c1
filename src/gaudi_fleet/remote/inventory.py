"""Converts pyinfra's inventory to a `Topology`, the hosts' groups and addresses from which a deploy is planned.

It refuses a host that is not reached by SSH, has wrong SSH settings, or is listed under two names.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from pyinfra.api.host import Host
from pyinfra.api.inventory import Inventory
from pyinfra.connectors.ssh import SSHConnector

from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.plan.inventory_checks import check_inventory, is_ipv4_or_name, is_loopback
from gaudi_fleet.plan.observed import Topology
from gaudi_fleet.remote import ssh_config
from gaudi_fleet.remote.ssh_config import Hop
from gaudi_fleet.spec.model import Fleet


def topology_of(
    fleet: Fleet, inventory: Inventory, name: str, limit: list[Host] | None = None, must_fit: bool = True
) -> Topology:
    """Work out the groups and each host's address. `name` is the inventory's path, for messages."""
    groups = {group: tuple(host.name for host in hosts) for group, hosts in inventory.groups.items()}
    gaudi, balancers = groups.get("gaudi", ()), groups.get("balancers", ())
    ours = [host for host in inventory if host.name in {*gaudi, *balancers, *fleet.state_hosts}]
    if not_ssh := [problem for host in ours for problem in _not_by_ssh(host, name)]:
        raise InputError(not_ssh)
    routes = {host.name: _route(host, name) for host in ours}
    if duplicates := list(_duplicate_machines(ours, routes, name)):
        raise InputError(duplicates)

    addresses = {host.name: str(host.data.get("fleet_address") or _ssh_name(host)) for host in inventory}
    real_names = {host: hops[-1].hostname for host, hops in routes.items()}
    aliases = {
        host.name: addresses[host.name]
        for host in ours
        if balancers and host.name in gaudi
        if not host.data.get("fleet_address") and real_names[host.name] != addresses[host.name]
    }
    addresses |= {host: real for host, real in _usable_by_balancers(real_names).items() if host in aliases}
    topology = Topology(
        gaudi=gaudi,
        balancers=balancers,
        state_hosts=fleet.state_hosts or balancers,
        addresses=addresses,
        groups=groups,
        limit=None if limit is None else frozenset(host.name for host in limit),
        name=name,
        aliases=aliases,
        # An alias from ssh_config means nothing to an HTTP client, so a balancer's URL has its HostName.
        client_addresses={
            host.name: str(host.data.get("fleet_address") or real_names[host.name])
            for host in ours
            if host.name in balancers
        },
    )
    check_inventory(fleet if must_fit else replace(fleet, services={}), topology)
    return topology


def _usable_by_balancers(real_names: dict[str, str]) -> dict[str, str]:
    """Drop the addresses that only the controller can use: a tunnel's end, a shared gateway, an IPv6 address."""
    uses = Counter(real.lower() for real in real_names.values())
    return {
        host: real
        for host, real in real_names.items()
        if is_ipv4_or_name(real) and not is_loopback(real) and uses[real.lower()] == 1
    }


def _ssh_name(host: Host) -> str:
    return str(host.data.get("ssh_hostname") or host.name)


def _not_by_ssh(host: Host, inventory: str) -> Iterator[Problem]:
    if not isinstance(host.connector, SSHConnector):
        what = f"{host.name} is not an SSH host, and hosts are reached by SSH only"
        yield Problem(inventory, what, "name the machine by its address, even if it is this one")
    elif not host.data.get("ssh_hostname") and any(each.isspace() or each == "," for each in host.name):
        yield Problem(inventory, f"{host.name!r} is not the name of one host", "give each host its own quotes")


def _route(host: Host, inventory: str) -> list[Hop]:
    """Return the SSH hops to a host, or raise InputError if its port or ssh_config is wrong."""
    config_file, port = host.data.get("ssh_config_file"), host.data.get("ssh_port")
    if port and not (str(port).strip().isdecimal() and int(port) < 2**16):
        raise InputError(Problem(inventory, f"the ssh_port of {host.name} is not a port", "use 1 to 65535"))
    try:
        return ssh_config.route(_ssh_name(host), port, config_file)
    except Exception as error:  # pyinfra raises a plain Exception for a file that includes itself
        what = f"cannot be used for {host.name}: {error}"
        next_step = "correct it, or name another file in the host data `ssh_config_file`"
        raise InputError(Problem(str(config_file or "~/.ssh/config"), what, next_step)) from None


def _duplicate_machines(hosts: list[Host], routes: dict[str, list[Hop]], inventory: str) -> Iterator[Problem]:
    """Yield a problem for each machine that is listed under two names.

    It would be given the replicas of two machines, and a run would wait for its own lock.
    """
    first: dict[object, str] = {}
    for host in hosts:
        hops = routes[host.name]
        proxy = ssh_config.proxy_command(hops[0].alias, host.data.get("ssh_config_file"))
        if proxy or host.data.get("ssh_paramiko_connect_kwargs"):
            continue  # With either setting, the address does not identify the machine.
        # The user counts too, because a gateway may choose the machine by it.
        identity = (host.data.get("ssh_user"), *((hop.hostname.lower(), hop.port, hop.user) for hop in hops))
        if (other := first.setdefault(identity, host.name)) != host.name:
            what = (
                f"{other} and {host.name} are one machine, with one address: {hops[-1].hostname} port {hops[-1].port}"
            )
            yield Problem(inventory, what, "keep one name, which may be in several groups, or correct the address")
