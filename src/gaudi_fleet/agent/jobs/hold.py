"""Applies holds on this host. A hold is an operator's order to keep a replica or a host out of traffic (a cordon).

A held replica fails its health check, and its engine keeps running. A held load balancer fails /health.

None of this runs as a job (a transient systemd unit), because a job needs room under /run, and a hold must work on a
host that has none.
"""

from __future__ import annotations

from .. import drain, paths
from ..host import balancer_hold, replica_files
from ..host.replica_files import ReplicaFiles
from ..model.replica import Holds
from ..rpc.calls import change, query


@change
def put(wanted: Holds) -> bool:
    """Replace this host's holds, and return whether they will outlast a reboot.

    A replica whose hold ends must pass its probes again.
    """
    before, holds = replica_files.holds(), wanted.holds
    for files in replica_files.all_replicas():
        if any(hold.covers(files.name) for hold in before) and not any(hold.covers(files.name) for hold in holds):
            files.probe_again()  # This comes before the save, so that the gate cannot open in between.
    replica_files.holds_record().save(wanted)
    balancer_hold.mark()
    return replica_files.holds_survive_reboot()


@query
def await_balancers_leave(name: str) -> None:
    drain.await_balancers_leave(ReplicaFiles(name).load())


@query(timeout_factor=4)
def requests_in_flight(name: str) -> int:
    return drain.requests_in_flight(paths.engine_port(ReplicaFiles(name).load().slot))
