"""Connects to a fleet as it was last deployed, for `heal` and `promote`, which must ignore undeployed edits.

The hosts and services come from the ledger, the deployment record that the hosts keep. The local inventory supplies
only the way to log in to each host.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import gevent
from pyinfra.api.host import Host
from pyinfra.api.inventory import Inventory

from gaudi_fleet.agent.host import ledger
from gaudi_fleet.agent.model.ledger import Ledger
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import deployed
from gaudi_fleet.plan.observed import NOT_LISTED, Observed
from gaudi_fleet.remote.hosts import Hosts
from gaudi_fleet.remote.link import Link
from gaudi_fleet.spec.model import Fleet

WAIT_SECONDS = 8  # How long to wait for a host after the others. `status` waits less, but it changes nothing.
READINGS = 3  # The most tries to find the newest ledger. One copy may name hosts that keep a later copy.


@dataclass(frozen=True)
class Checkout:
    """The operator's local inventory and fleet file, as far as they could be loaded."""

    inventory: Inventory
    fleet: Fleet | None  # None if the fleet file does not load


class DeployedFleet:
    """Reads the deployed fleet on each call of `look`, and picks up the deploys that happen between calls."""

    def __init__(self, name: str, read_checkout: Callable[[], Checkout]) -> None:
        """Load the operator's files. `name` is the inventory's path, for messages."""
        self._name, self._read_checkout = name, read_checkout
        self.checkout = read_checkout()
        self._ledger: Ledger | None = None

    @contextlib.contextmanager
    def look(self) -> Iterator[tuple[Hosts, Observed]]:
        """Yield new links to the hosts that were deployed to, and a quick reading of them. Leaving frees any lock."""
        for _ in range(READINGS):
            known, self._ledger = self._ledger or self._find_ledger(), None
            with self._connect(known) as hosts:
                observed, _ = hosts.status(WAIT_SECONDS)
                if observed.ledger.applied is None:
                    raise self._no_record(observed.unreachable)
                self._ledger = observed.ledger
                if observed.ledger.applied == known.applied:
                    yield hosts, observed
                    return
            self._read_again()
        raise FleetError(Problem(self._name, "new deploys kept changing the ledger as it was read", "try again"))

    def _read_again(self) -> None:
        """Read the checkout again after a deploy, which may have added hosts. If it is broken, the old one stays."""
        with contextlib.suppress(FleetError):
            before, self.checkout = self.checkout, self._read_checkout()
            for host in before.inventory:
                Link(host, 0).disconnect()

    @contextlib.contextmanager
    def _connect(self, known: Ledger) -> Iterator[Hosts]:
        inventory, fleet = self.checkout.inventory, deployed.fleet_of(known)
        if fleet is None or known.applied is None:
            raise FleetError(Problem(self._name, "the record of what was deployed cannot be read", self._deploy_once))
        topology = deployed.topology_of(known.applied, self._name)
        unlisted = [name for name in topology.hosts if name not in inventory.hosts]
        inventory.hosts |= {name: Host(name, inventory, groups=()) for name in unlisted}
        hosts = Hosts(fleet, inventory, topology)
        for name in unlisted:
            hosts[name].lost = NOT_LISTED
            del inventory.hosts[name]
        try:
            yield hosts
        finally:
            lost = [name for name in topology.hosts if hosts[name].lost not in (None, NOT_LISTED)]
            hosts.close()
            for name in lost:  # The other connections are kept for the next look.
                hosts[name].disconnect()

    def _find_ledger(self) -> Ledger:
        """Find a copy of the ledger, asking first the hosts that are likely to keep one.

        If the fleet file does not load, its `state_hosts` are unknown, so every host of the inventory may be asked.
        """
        inventory, fleet = self.checkout.inventory, self.checkout.fleet
        balancers, gaudi = ([host.name for host in inventory.groups.get(group, ())] for group in ("balancers", "gaudi"))
        silent: dict[str, str] = {}
        asked: set[str] = set()
        for names in ([*(fleet.state_hosts if fleet else ()), *balancers], gaudi, () if fleet else inventory.hosts):
            hosts = [inventory.hosts[name] for name in dict.fromkeys(names) if name in inventory.hosts.keys() - asked]
            asked.update(names)
            if found := _first_record(hosts, (fleet.timers if fleet else Timers()).ssh_timeout, silent):
                return found
        raise self._no_record(silent)

    def _no_record(self, silent: Mapping[str, str]) -> FleetError:
        next_step = f"repair any unreachable state host, or else {self._deploy_once}" if silent else self._deploy_once
        lacking = Problem(self._name, "no host that answers has a record of what was deployed", next_step)
        return FleetError([*(Problem(host, why) for host, why in silent.items()), lacking])

    @property
    def _deploy_once(self) -> str:
        return f"run `pyinfra {self._name} deploy.py` once, which writes it"


def _first_record(hosts: Sequence[Host], timeout: float, silent: dict[str, str]) -> Ledger | None:
    """Return the first ledger to arrive that says what was deployed. Hosts that fail are added to `silent`."""

    def ask(link: Link) -> Ledger | None:
        try:
            return link.call(ledger.read)
        except FleetError as error:
            silent[link.host.name] = error.problems[0].what
            return None

    asking = {gevent.spawn(ask, link): link for link in (Link(host, timeout) for host in hosts)}
    try:
        copies = (each.get() for each in gevent.iwait(list(asking)))
        return next((copy for copy in copies if copy and copy.applied), None)
    finally:
        for greenlet, link in asking.items():
            if greenlet.ready() and link.lost is None:
                link.close()
            else:
                greenlet.kill()
                link.disconnect()
