"""How each replica on this host is doing, now."""

from __future__ import annotations

from dataclasses import replace

from .. import paths
from ..host import network, replica_files
from ..host.gate_client import ask
from ..host.replica_files import ReplicaFiles
from ..model.replica import Phase, Replica, Status
from ..rpc.calls import query


@query
def read() -> tuple[Status, ...]:
    # A swap may remove a replica at any moment.
    return tuple(_status(files, replica) for files in replica_files.everyone() if (replica := files.find()))


def _status(files: ReplicaFiles, replica: Replica) -> Status:
    status = Status(replica, *_phase(files, replica), streams=network.connections()[paths.engine_port(replica.slot)])
    if start := files.start():
        status = replace(status, exits=start.exits, restarts=start.restarts, cause=start.cause)
    if receipt := files.admission(replica.current.release):
        passed = tuple(result.probe for result in receipt.results if result.sound)
        speed = next((result.figure for result in receipt.results if result.probe == "speed"), None)
        status = replace(status, passed=passed, start_seconds=receipt.finished - receipt.started, speed=speed)
    return status


def _phase(files: ReplicaFiles, replica: Replica) -> tuple[Phase, str]:
    """A replica counts as serving only if a balancer would find it so."""
    phase, detail = files.phase()
    if phase is Phase.SERVING and paths.engine_port(replica.slot) not in network.listening():
        return Phase.EXITED, "its port is closed"
    if phase is Phase.SERVING and ask(replica) is None:
        return Phase.UNREACHABLE, f"its gate is silent; read `systemctl status {paths.gate_unit(replica.name)}`"
    return phase, detail
