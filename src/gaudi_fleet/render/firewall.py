"""Renders a Gaudi host's nftables table, and the systemd unit that loads it."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.file import File
from gaudi_fleet.agent.model.firewall import Addresses
from gaudi_fleet.render.templates import render

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

# These are the first and last port of the engines, of the gates, and of the engines' internal connections.
PORTS = [(port(0), port(paths.SLOTS) - 1) for port in (paths.engine_port, paths.gate_port, paths.internal_port)]


@dataclass(frozen=True)
class FirewallTable:
    """The addresses that a host admits, and the files that enforce that."""

    admitted: Addresses
    files: tuple[File, ...]


def table(admitted: Addresses) -> FirewallTable:
    rules = File(str(paths.FIREWALL_RULES), render("firewall.nft", ports=PORTS, networks=networks(admitted)))
    return FirewallTable(admitted, (rules, File(str(paths.UNITS / paths.FIREWALL_UNIT), render("firewall.service"))))


def networks(admitted: Addresses) -> list[Network]:
    found = {network(address) for addresses in admitted.values() for address in addresses}
    return sorted(filter(None, found), key=lambda each: (each.version, each))


def network(text: str) -> Network | None:
    """Parse an address or a network. Return None for anything else, such as a host name."""
    try:
        return ipaddress.ip_network(text.partition("%")[0], strict=False)  # This drops an IPv6 zone, as in %eth0.
    except ValueError:
        return None
