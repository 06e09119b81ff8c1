"""Runs the ejector, the daemon that takes a replica out of HAProxy's rotation when it fails clients' requests.

It reads HAProxy's counters, has judge.py decide for each service, and writes the decisions into two HAProxy maps.
templates/haproxy/backend.j2 has the rules that act on those maps. They can keep requests from a replica, but never send
one to a replica that fails its health check.
"""

from __future__ import annotations

import time
from collections.abc import Mapping

from .. import paths
from ..host import haproxy_admin
from ..model.traffic import BackendServer
from .judge import Judge, ServerChanges

TICK = 0.5


def serve() -> None:
    ejector = Ejector()
    while True:
        ejector.tick(time.monotonic())
        time.sleep(TICK)


class Ejector:
    """Keeps a `Judge` for each service. After a restart, it takes over the ejections that are in HAProxy's map."""

    def __init__(self) -> None:
        self._judges: dict[str, Judge] = {}

    def tick(self, now: float) -> None:
        services: dict[str, dict[str, BackendServer]] = {}
        for name, server in haproxy_admin.servers(haproxy_admin.statistics()).items():
            services.setdefault(server.service, {})[name] = server
        if not services:  # HAProxy may be in the middle of a reload.
            return
        before = haproxy_admin.read_map(paths.EJECTED_MAP)
        self._judges = {service: self._judges.get(service) or Judge(now, before) for service in services}
        orders = {service: judge.decide(now, services[service]) for service, judge in self._judges.items()}

        ejected = {name: reason for each in orders.values() for name, reason in each.ejected.items()}
        haproxy_admin.write_map(paths.EJECTED_MAP, ejected)
        haproxy_admin.write_map(paths.AUDITS_MAP, _audits(orders))
        for name in sorted(ejected.keys() ^ before.keys()):
            print(f"{name} is ejected: {ejected[name]}" if name in ejected else f"{name} is let back", flush=True)


def _audits(orders: Mapping[str, ServerChanges]) -> dict[str, str]:
    """Return the entries of HAProxy's audit map, which spreads the requests of suspect replicas at random.

    HAProxy draws a number below `SERVICE/lots`, and `SERVICE/NUMBER` names the server. The count is written after the
    numbered entries, so that HAProxy never draws one that is missing.
    """
    entries: dict[str, str] = {}
    for service, each in orders.items():
        entries |= {f"{service}/{lot}": name for lot, name in enumerate(each.dealt_among)}
        entries |= {f"{service}/lots": str(len(each.dealt_among))} if each.dealt_among else {}
        entries |= dict.fromkeys(each.suspects, "suspect")
        entries |= {f"{service}/next": each.tested} if each.tested else {}
    return entries
