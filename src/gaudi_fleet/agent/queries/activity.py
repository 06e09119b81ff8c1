"""Reads a host's Gaudi card sensors and vLLM metrics, for `gaudi-fleet top` and for judging a canary replica."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from .. import paths
from ..host import cards
from ..host.replica_files import ReplicaFiles
from ..model.activity import HostActivity, Latency, ReplicaActivity
from ..model.replica import Status
from ..probes import activity
from ..rpc.calls import query
from . import replicas


@query
def read() -> HostActivity:
    """Ask hl-smi and all the engines at once, so that those which hang cost one timeout between them."""
    with ThreadPoolExecutor(paths.SLOTS + 1) as pool:
        sensors = pool.submit(cards.sensors)
        return HostActivity(tuple(pool.map(_of_replica, replicas.read())), sensors.result())


@query
def each_token(slots: Mapping[str, int]) -> Mapping[str, Latency]:
    """Return the time between tokens that each of these replicas' engines has counted, if it answers."""
    with ThreadPoolExecutor(paths.SLOTS) as pool:
        readings = zip(slots, pool.map(activity.read, slots.values()), strict=True)
        return {name: found.each_token for name, found in readings if found}


def _of_replica(status: Status) -> ReplicaActivity:
    start = ReplicaFiles(status.replica.name).start()
    return ReplicaActivity(status, start.invocation if start else "", activity.read(status.replica.slot))
