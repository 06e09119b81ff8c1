"""What `gaudi-fleet top` reads from a Gaudi host, again and again."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from .. import paths
from ..host import cards
from ..host.replica_files import ReplicaFiles
from ..model.activity import HostActivity, ReplicaActivity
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


def _of_replica(status: Status) -> ReplicaActivity:
    start = ReplicaFiles(status.replica.name).start()
    return ReplicaActivity(status, start.invocation if start else "", activity.read(status.replica.slot))
