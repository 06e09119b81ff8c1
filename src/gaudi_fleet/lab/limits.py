"""Limits the processor time, memory and processes that the hosts of one lab (a test fleet) may take together.

The limits are written only into cgroups that the lab creates. Each is set in version 2 if the lab's cgroup there has
the controller, and otherwise in a cgroup of version 1.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

CONTROLLERS = ("cpu", "memory", "pids")
PERIOD = 100_000  # the microseconds over which the kernel counts a processor quota, by default


@dataclass(frozen=True)
class Resources:
    """The size of the machine, from which a lab's limits are worked out."""

    cores: int
    memory: int  # in bytes
    tasks: int  # processes and threads


def machine_resources() -> Resources:
    tasks = min(int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max"))
    return Resources(len(os.sched_getaffinity(0)), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), tasks)


def settings(controller: str, version: int, machine: Resources) -> dict[str, int]:
    """Return the value for each of a controller's files.

    The CPU weight matters most. However many processes a lab starts, it competes for the processors like one program
    with a thread for each core, so the machine's other programs still get their turn.
    """
    quota, memory = machine.cores * PERIOD * 9 // 10, machine.memory * 3 // 4
    return {
        ("cpu", 1): {"cpu.shares": min(1024 * machine.cores, 262_144), "cpu.cfs_quota_us": quota},
        ("cpu", 2): {"cpu.weight": min(100 * machine.cores, 10_000), "cpu.max": quota},
        ("memory", 1): {"memory.limit_in_bytes": memory},
        ("memory", 2): {"memory.max": memory},
        ("pids", 1): {"pids.max": machine.tasks // 4},
        ("pids", 2): {"pids.max": machine.tasks // 4},
    }[controller, version]


def parent_with_controllers(own: Path) -> Path:
    """Choose the version 2 cgroup in which to create the lab's: the nearest that passes on the most controllers.

    A cgroup that holds processes, as the caller's own does, can pass on none. The search never leaves a cgroup that
    has a limit on memory or processor time, since the lab would escape that limit.
    """
    candidates = [own]
    while (candidates[-1].parent / "cgroup.subtree_control").exists() and not _is_limited(candidates[-1]):
        candidates.append(candidates[-1].parent)
    return max(candidates, key=lambda cgroup: len(_fields(cgroup / "cgroup.subtree_control") & set(CONTROLLERS)))


def apply(cgroup: Path, version_1: dict[str, Path], machine: Resources) -> list[str]:
    """Set the limits on a lab's cgroups, and return the controllers for which this machine did not allow it."""
    in_version_2, unlimited = _fields(cgroup / "cgroup.controllers"), []
    for controller in CONTROLLERS:
        if controller not in in_version_2 and controller not in version_1:
            unlimited.append(controller)
            continue
        version, folder = (2, cgroup) if controller in in_version_2 else (1, version_1[controller])
        try:
            folder.mkdir(exist_ok=True)
            for name, value in settings(controller, version, machine).items():
                (folder / name).write_text(str(value))
        except OSError:  # A container may have the hierarchy read-only, or a smaller quota than ours.
            unlimited.append(controller)
    return unlimited


def _is_limited(cgroup: Path) -> bool:
    """Return whether a cgroup limits memory or processor time. systemd's MemoryHigh= is such a limit too."""
    limits = (_fields(cgroup / name) for name in ("memory.max", "memory.high", "cpu.max"))
    return any(limit and "max" not in limit for limit in limits)


def _fields(file: Path) -> set[str]:
    return set(file.read_text().split()) if file.exists() else set()
