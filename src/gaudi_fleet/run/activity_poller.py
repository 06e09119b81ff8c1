"""Polls the engine and card activity of each Gaudi host for `gaudi-fleet top`.

Each host is polled separately, so that a slow one delays no other.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

import gevent

from gaudi_fleet.agent.model.activity import HostActivity
from gaudi_fleet.agent.model.replica import Replica
from gaudi_fleet.agent.queries import activity
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.remote.hosts import Hosts
from gaudi_fleet.report.top import Snapshot

REPLY_SECONDS = 8  # A host gives up on its engines and on hl-smi well before this.


class ActivityPoller:
    """Keeps the newest reading of each host, and reconnects to a lost host for as long as polling goes on."""

    def __init__(self, hosts: Hosts, observed: Observed) -> None:
        self._hosts = hosts
        self._newest: dict[str, HostActivity] = {}
        self._away = {host: why for host, why in observed.unreachable.items() if host in hosts.topology.gaudi}
        # A host that answers and is not in `observed` belongs to another fleet.
        self._watched = [host for host in hosts.topology.gaudi if host in observed.surveys or hosts[host].lost]
        self.last_known: dict[str, list[Replica]] = {}
        for existing in observed.replicas:
            self.last_known.setdefault(existing.host, []).append(existing.replica)

    def snapshot(self) -> Snapshot:
        return Snapshot(time.monotonic(), dict(self._newest), dict(self._away))

    def read_all(self) -> Snapshot:
        """Read the hosts that are not away, and wait for them."""
        self._hosts.each([host for host in self._watched if host not in self._away], self._read)
        return self.snapshot()

    @contextlib.contextmanager
    def every(self, interval: float) -> Iterator[None]:
        """Keep reading all the hosts in the background."""

        def poll(host: str) -> None:
            while True:
                time.sleep(interval)
                self._read(host)

        pollers = [gevent.spawn(poll, host) for host in self._watched]
        try:
            yield
        finally:
            gevent.killall(pollers)

    def _read(self, host: str) -> None:
        link = self._hosts[host]
        try:
            if link.lost:
                link.reconnect()
            found = self._newest[host] = link.within(REPLY_SECONDS).call(activity.read)
        except FleetError as error:
            self._newest.pop(host, None)
            self._away[host] = error.problems[0].what
        else:
            self._away.pop(host, None)
            self.last_known[host] = [each.status.replica for each in found.replicas]
