"""Putting the agent and units on a host, and taking them off. Nothing here stops an engine."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import lock, paths, replicas, store, system
from .bytecode import with_bytecode
from .model import File, Replica
from .replicas import ReplicaFiles

SHUTDOWN_DROP_IN = "gaudi-fleet.conf"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digests() -> Mapping[str, str]:
    ours = [*paths.UNITS.glob("gaudi-*"), *paths.UNITS.glob(f"*.d/{SHUTDOWN_DROP_IN}"), *paths.CONFIG.glob("*")]
    return {
        str(path): digest(path.read_bytes()) for path in (*ours, paths.LOGROTATE, paths.NEEDRESTART) if path.is_file()
    }


@lock.required
def put_agent(fleet: str, name: str, content: str) -> None:
    """Under a name of its own: a running agent reads its archive for as long as it runs."""
    store.write(paths.OWNER, fleet.encode())
    store.write(paths.AGENTS / name, with_bytecode(base64.b64decode(content)))


@lock.required
def converge(agent: str, files: tuple[File, ...], records: tuple[Replica, ...]) -> None:
    for replica in records:
        ReplicaFiles(replica.name).save(replica)
    changed = write(files)
    new_agent = paths.AGENT.resolve().name != agent
    store.link(paths.AGENT, paths.AGENTS / agent)
    system.run("systemctl", "enable", paths.RESUME_UNIT)  # which also has systemd read the units again
    for name in (each.name for each in replicas.everyone()):
        if changed & set(paths.replica_units(name)):
            system.run("systemctl", "enable", paths.engine_unit(name), paths.gate_socket(name))
        if new_agent or paths.gate_unit(name) in changed:
            system.run("systemctl", "try-restart", "--no-block", paths.gate_unit(name))


def write(files: Iterable[File]) -> set[str]:
    """Returns the names of those that differed."""
    changed = set()
    for file in files:
        path, content = Path(file.path), file.content.encode()
        if not path.exists() or path.read_bytes() != content:
            store.write(path, content, file.mode)
            changed.add(path.name)
    return changed


def install_replica(replica: Replica, units: Iterable[File]) -> None:
    ReplicaFiles(replica.name).save(replica)
    write(units)
    system.run("systemctl", "enable", paths.engine_unit(replica.name), paths.gate_socket(replica.name))


def start_replica(name: str) -> None:
    system.run("systemctl", "start", "--no-block", *paths.replica_units(name))


def uninstall_replica(name: str) -> None:
    """Its record goes last, so that the next run finishes a removal that was cut short."""
    present = [unit for unit in paths.replica_units(name) if (paths.UNITS / unit).exists()]
    if present:
        system.run("systemctl", "disable", "--no-reload", "--now", *present)
        system.attempt("systemctl", "reset-failed", *present)
    for unit in present:
        (paths.UNITS / unit).unlink()
    system.run("systemctl", "daemon-reload")
    ReplicaFiles(name).delete()
