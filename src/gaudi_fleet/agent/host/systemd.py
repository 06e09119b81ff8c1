"""Installs, removes and reads gaudi-fleet's systemd units and configuration files. No running engine is restarted."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from .. import paths, process, store
from ..model.file import File, digest
from ..model.replica import Replica
from ..paths import SHUTDOWN_DROP_IN
from ..rpc.calls import change, query
from . import identity, replica_files, truncation
from .replica_files import ReplicaFiles


def active_state(unit: str) -> str:
    return process.run("systemctl", "show", "--value", "--property=ActiveState", unit).strip()


def is_running(unit: str) -> bool:
    """Whether a unit is active, or on its way up or down."""
    return active_state(unit) not in ("inactive", "failed")


def system_state() -> str:
    """Return systemd's word for the state of the whole host, such as `starting`, `running` or `stopping`."""
    return process.attempt("systemctl", "is-system-running").stdout.strip()


@query
def digests() -> Mapping[str, str]:
    """Return the hash of each of our units and configuration files, by path."""
    ours = [*paths.UNITS.glob("gaudi-*"), *paths.UNITS.glob(f"*.d/{SHUTDOWN_DROP_IN}"), *paths.CONFIG.glob("*")]
    return {
        str(path): digest(path.read_bytes()) for path in (*ours, paths.LOGROTATE, paths.NEEDRESTART) if path.is_file()
    }


@change(timeout_factor=4)
def converge(agent: str, files: tuple[File, ...], records: tuple[Replica, ...]) -> None:
    """Write these files and replica records, switch to this agent, and restart the gates that changed."""
    for replica in records:
        ReplicaFiles(replica.name).save(replica)
    changed = write(files)
    switch_agent(agent)
    process.run("systemctl", "enable", paths.RESUME_UNIT)  # This also makes systemd reload its units.
    for name in (each.name for each in replica_files.all_replicas()):
        if changed & set(paths.replica_units(name)):
            process.run("systemctl", "enable", paths.engine_unit(name), paths.gate_socket(name))
        if paths.gate_unit(name) in changed:
            process.run("systemctl", "try-restart", "--no-block", paths.gate_unit(name))
    replica_files.complete_copies()
    for path in map(Path, digests()):
        # An earlier version wrote it without noting its size.
        if path.suffix != ".json" and not truncation.is_noted(path):
            truncation.note(path)


def switch_agent(agent: str) -> None:
    """Have the units run this installed agent, and restart the gates if they were running another."""
    is_new = identity.agent() != agent
    identity.switch_agent(agent)
    for files in replica_files.all_replicas() if is_new else ():
        process.attempt("systemctl", "try-restart", "--no-block", paths.gate_unit(files.name))


def write(files: Iterable[File]) -> set[str]:
    """Write the files that differ, and return their names."""
    changed = set()
    for file in files:
        path, content = Path(file.path), file.content.encode()
        if not path.exists() or path.read_bytes() != content:
            store.write(path, content, file.mode)
            changed.add(path.name)
        truncation.note(path)
    return changed


def remove(files: Iterable[Path]) -> None:
    """Delete files that `write` wrote, so that they do not count as missing."""
    for path in files:
        truncation.forget(path)
        path.unlink(missing_ok=True)


def install_replica(replica: Replica, units: Iterable[File]) -> None:
    ReplicaFiles(replica.name).save(replica)
    write(units)
    process.run("systemctl", "enable", paths.engine_unit(replica.name), paths.gate_socket(replica.name))


def start_replica(name: str) -> None:
    process.run("systemctl", "start", "--no-block", *paths.replica_units(name))


def uninstall_replica(name: str) -> None:
    """Remove a replica's units and files.

    Its record goes last, so that the next run finishes an interrupted removal.
    """
    # A unit whose file is lost may be running all the same.
    process.attempt("systemctl", "stop", *paths.replica_units(name))
    present = [unit for unit in paths.replica_units(name) if (paths.UNITS / unit).exists()]
    if present:
        process.run("systemctl", "disable", "--no-reload", *present)
        process.attempt("systemctl", "reset-failed", *present)
    remove(paths.UNITS / unit for unit in paths.replica_units(name))
    process.run("systemctl", "daemon-reload")
    ReplicaFiles(name).delete()
