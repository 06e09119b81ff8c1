"""Reads the restarts, stalls, start-up times and CPU binding of a replica's engine, for `gaudi-fleet qualify`."""

from __future__ import annotations

from dataclasses import dataclass

from .. import paths, process
from ..errors import HostError
from ..host.replica_files import ReplicaFiles, host_receipts
from ..rpc.calls import query

STARTS_SHOWN = 5  # How many start-up times are reported: the first, which was cold, and the newest ones.


@dataclass(frozen=True)
class EngineHistory:
    invocation: str  # of the newest start
    ended: bool = False
    restarts: int = 0
    cause: str = ""  # of the last unexpected exit
    stalls: int = 0
    start_seconds: tuple[float, ...] = ()  # from start to admission, for this release on this host, oldest first
    cpus: str = ""  # the CPUs that the container is bound to


@query(timeout_factor=2)
def read(name: str) -> EngineHistory:
    files = ReplicaFiles(name)
    if (start := files.start()) is None:
        raise HostError(f"{name} has not started since the host booted")
    # The receipts come newest first, so the one that admitted each start is the one that remains.
    passed = (each for each in host_receipts() if each.passed and each.release == start.release)
    took = {each.invocation: each.finished - each.started for each in passed}
    seconds = [*reversed(took.values())]
    bound = process.attempt(
        "docker", "inspect", "--format={{.HostConfig.CpusetCpus}}", paths.container(name), timeout=10
    )
    return EngineHistory(
        start.invocation,
        start.closed is not None,
        start.restarts,
        start.cause,
        files.gate_state_of(start).stalls,
        (*seconds[:1], *seconds[1:][1 - STARTS_SHOWN :]),
        bound.stdout.strip(),
    )
