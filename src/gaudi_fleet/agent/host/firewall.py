"""Manages gaudi-fleet's own nftables table, and leaves every other table alone."""

from __future__ import annotations

import contextlib
import socket

from .. import paths, process, store
from ..errors import HostError
from ..model.file import File
from ..model.firewall import Addresses, Firewall, FirewallRecord, Peers
from ..rpc.calls import change
from . import network, systemd

NFT = "/usr/sbin/nft"
TABLE = ("table", "inet", "gaudi_fleet")
LOOK_UP_TIMEOUT = 4  # This is well within any ssh_timeout.


def survey(peers: Peers) -> Firewall:
    """Return the state of our table, and the addresses of these peers, from which the controller makes the rules."""
    record, listing = _record(), _listing()
    enabled = (paths.UNITS / "sysinit.target.wants" / paths.FIREWALL_UNIT).is_symlink()
    return Firewall(
        present=bool(listing) or paths.FIREWALL_RULES.exists() or (paths.UNITS / paths.FIREWALL_UNIT).exists(),
        intact=enabled and bool(listing) and listing == record.listing,
        admitted=record.admitted,
        resolved=network.in_parallel(_resolve, peers.names, LOOK_UP_TIMEOUT),
        routes=network.in_parallel(_source_addresses, peers.targets, LOOK_UP_TIMEOUT),
    )


@change
def apply(files: tuple[File, ...], admitted: Addresses) -> None:
    """Load the rules and install them for later boots.

    The kernel gets them first, in one transaction, so rules that it refuses never reach the disk.
    """
    (rules,) = (file.content for file in files if file.path == str(paths.FIREWALL_RULES))
    process.run(NFT, "-f", "-", stdin=rules)
    systemd.write(files)
    process.run("systemctl", "enable", "--now", paths.FIREWALL_UNIT)
    store.save(paths.FIREWALL_RECORD, FirewallRecord(admitted, _listing()))


@change
def remove() -> None:
    """Remove the table, its files and its unit.

    The table goes last, so that the next run finishes an interrupted removal.
    """
    process.attempt("systemctl", "disable", "--now", paths.FIREWALL_UNIT)
    systemd.remove((paths.FIREWALL_RULES, paths.FIREWALL_RECORD, paths.UNITS / paths.FIREWALL_UNIT))
    process.run("systemctl", "daemon-reload")
    if _listing():
        process.run(NFT, "delete", *TABLE)


def load() -> None:
    """Load the rules again if somebody has flushed them.

    This runs before each start of an engine, which must not listen unprotected. The record has the rules too, in case
    their own file is damaged.
    """
    if not (paths.FIREWALL_RULES.exists() or paths.FIREWALL_RECORD.exists()) or _is_in_force():
        return
    process.attempt(NFT, "-f", str(paths.FIREWALL_RULES))
    if not _is_in_force():
        process.attempt(NFT, "-f", "-", stdin=_record().listing)
    if not _is_in_force():
        raise HostError(f"the rules in {paths.FIREWALL_RULES} cannot be loaded; a deploy mends them")


def _is_in_force() -> bool:
    return " drop" in _listing()  # A file that is cut short can load as an empty table.


def _record() -> FirewallRecord:
    return store.find(FirewallRecord, paths.FIREWALL_RECORD) or FirewallRecord()


def _listing() -> str:
    return process.attempt(NFT, "--stateless", "list", *TABLE).stdout


def _resolve(name: str) -> tuple[str, ...]:
    return tuple(sorted({str(entry[4][0]) for entry in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)}))


def _source_addresses(target: str) -> tuple[str, ...]:
    """Return the addresses from which this host would reach a target.

    Connecting a UDP socket sends nothing, but makes the kernel choose the source.
    """
    sources = set()
    for family, kind, _, _, address in socket.getaddrinfo(target, paths.gate_port(0), type=socket.SOCK_DGRAM):
        with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
            probe.connect(address)
            sources.add(probe.getsockname()[0])
    return tuple(sorted(sources))
