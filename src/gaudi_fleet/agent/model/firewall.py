"""The state of gaudi-fleet's nftables table on a host."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Addresses = Mapping[str, tuple[str, ...]]  # by name


@dataclass(frozen=True)
class Record:
    admitted: Addresses = field(default_factory=dict)
    listing: str = ""  # nft's own, just after we loaded the rules


@dataclass(frozen=True)
class Peers:
    """Whom a host is asked about."""

    names: tuple[str, ...] = ()  # that may reach it
    targets: tuple[str, ...] = ()  # that it must reach


@dataclass(frozen=True)
class Firewall:
    present: bool = False  # any part of it
    intact: bool = False  # the kernel has what we loaded, and a boot will load it again
    admitted: Addresses = field(default_factory=dict)
    resolved: Addresses = field(default_factory=dict)
    routes: Addresses = field(default_factory=dict)  # by target: the addresses that this host sends from
