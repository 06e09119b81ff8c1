"""Reads the current status of each replica on this host."""

from __future__ import annotations

from dataclasses import replace

from .. import paths
from ..host import network, replica_files
from ..host.gate_client import read_view
from ..host.network import TcpTable
from ..host.replica_files import ReplicaFiles
from ..model.replica import Phase, Replica, Status
from ..rpc.calls import query


@query
def read() -> tuple[Status, ...]:
    return statuses(TcpTable())


def statuses(sockets: TcpTable) -> tuple[Status, ...]:
    # A rolling update may remove a replica at any moment, so one that was just listed may have no record.
    return tuple(
        _status(files, replica, sockets) for files in replica_files.all_replicas() if (replica := files.find())
    )


def _status(files: ReplicaFiles, replica: Replica, sockets: TcpTable) -> Status:
    streams = sockets.connections[paths.engine_port(replica.slot)]
    status = Status(replica, *_phase(files, replica, sockets), streams=streams)
    if start := files.start():
        status = replace(status, exits=start.exits, restarts=start.restarts, cause=start.cause)
    if receipt := files.admission(replica.current.release):
        passed = tuple(result.probe for result in receipt.results if result.sound)
        speed = next((result.figure for result in receipt.results if result.probe == "speed"), None)
        status = replace(status, passed=passed, start_seconds=receipt.finished - receipt.started, speed=speed)
    return status


def _phase(files: ReplicaFiles, replica: Replica, sockets: TcpTable) -> tuple[Phase, str]:
    """Return the replica's phase and its detail. It counts as serving only if a balancer would find it serving."""
    (phase, detail), port = files.phase(), paths.engine_port(replica.slot)
    # The socket table was read before the phase, so a port that it lacks is looked up once more.
    if phase is Phase.SERVING and port not in sockets.listening and port not in network.listening():
        return Phase.EXITED, "its port is closed"
    if phase is Phase.SERVING and read_view(replica) is None:
        return Phase.UNREACHABLE, f"its gate is silent; read `systemctl status {paths.gate_unit(replica.name)}`"
    return phase, detail
