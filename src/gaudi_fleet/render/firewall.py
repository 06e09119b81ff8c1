"""A host's nftables table, and the unit that loads it."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.file import File
from gaudi_fleet.agent.model.firewall import Addresses
from gaudi_fleet.render.templates import render

PORTS = [(port(0), port(paths.SLOTS) - 1) for port in (paths.engine_port, paths.gate_port, paths.internal_port)]


@dataclass(frozen=True)
class FirewallTable:
    admitted: Addresses
    files: tuple[File, ...]


def table(admitted: Addresses) -> FirewallTable:
    rules = File(str(paths.FIREWALL_RULES), render("firewall.nft", ports=PORTS, networks=networks(admitted)))
    return FirewallTable(admitted, (rules, File(str(paths.UNITS / paths.FIREWALL_UNIT), render("firewall.service"))))


Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def networks(admitted: Addresses) -> list[Network]:
    found = {network(address) for addresses in admitted.values() for address in addresses}
    return sorted(filter(None, found), key=lambda each: (each.version, each))


def network(text: str) -> Network | None:
    try:
        return ipaddress.ip_network(text.partition("%")[0], strict=False)  # without an IPv6 address's interface
    except ValueError:
        return None
