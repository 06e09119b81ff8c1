"""Defines the data classes that describe the state of gaudi-fleet's firewall (an nftables table) on a host."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Addresses = Mapping[str, tuple[str, ...]]  # IP addresses, by host name.


@dataclass(frozen=True)
class FirewallRecord:
    """What we last loaded into the kernel, which is stored so that a later change by somebody else is noticed."""

    admitted: Addresses = field(default_factory=dict)
    listing: str = ""  # The output of `nft list` just after the rules were loaded.


@dataclass(frozen=True)
class Peers:
    """The other hosts whose addresses a survey should look up, for the firewall rules."""

    names: tuple[str, ...] = ()  # The hosts that may reach this one.
    targets: tuple[str, ...] = ()  # The hosts that this one must reach.


@dataclass(frozen=True)
class Firewall:
    """The firewall facts that are gathered from a host before a deploy."""

    present: bool = False  # Whether any part of the table, its rules or its unit exists.
    intact: bool = False  # Whether the kernel has what we loaded, and a boot will load it again.
    admitted: Addresses = field(default_factory=dict)
    resolved: Addresses = field(default_factory=dict)
    routes: Addresses = field(default_factory=dict)  # For each target, the source addresses that this host sends from.
