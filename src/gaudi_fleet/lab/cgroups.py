"""Finds, creates and removes the cgroups of a lab (a test fleet on one machine).

All processes of a lab's hosts are in one cgroup, so ending them needs no list and cannot hit any other process.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from gaudi_fleet.lab import machine


def own_cgroup(mounts: str, membership: str) -> Path:
    """Return this process's folder in the version 2 hierarchy, given /proc/self/mounts and /proc/self/cgroup."""
    points = [fields[1] for fields in map(str.split, mounts.splitlines()) if fields[2] == "cgroup2"]
    paths = [line.removeprefix("0::/") for line in membership.splitlines() if line.startswith("0::/")]
    if not points or not paths:
        raise machine.failure("The lab needs cgroup v2, alone or beside v1, and this machine has not mounted it")
    return Path(points[0], paths[0])


def own_version_1_cgroups(mounts: str, membership: str) -> dict[str, Path]:
    """Return this process's folder for each version 1 controller, given the same files as `own_cgroup`."""
    points = {
        option: fields[1]
        for fields in map(str.split, mounts.splitlines())
        if fields[2] == "cgroup"
        for option in fields[3].split(",")
    }
    return {
        controller: Path(points[controller], path.lstrip("/"))
        for _, controllers, path in (line.split(":", 2) for line in membership.splitlines())
        for controller in controllers.split(",")
        if controller in points
    }


def inside(cgroups: Iterable[Path]) -> list[str]:
    """Return a prefix for a command line that makes the command run in these cgroups."""
    script = 'while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
    return ["sh", "-c", script, "sh", *map(str, cgroups), "--"]


def create(cgroup: Path) -> None:
    try:
        cgroup.mkdir()
    except OSError as error:
        what = f"The lab cannot create the cgroup {cgroup} ({error.strerror})"
        raise machine.failure(what, "run it on a machine, not in an unprivileged container") from error
    if not (cgroup / "cgroup.kill").exists():
        cgroup.rmdir()
        raise machine.failure("The lab needs Linux 5.14 or later")


def remove(cgroup: Path) -> None:
    """End every process in a cgroup and below it, and remove it."""

    def gone() -> bool:
        # A cgroup is busy until its last process has died, and another process may be removing it too.
        with contextlib.suppress(OSError):
            (cgroup / "cgroup.kill").write_text("1")
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)
        return not cgroup.exists()

    machine.wait_until(gone, 60, f"the processes in {cgroup} to end")


def remove_version_1(cgroup: Path) -> None:
    """Remove a version 1 cgroup whose processes have been killed. Version 1 has no way to kill them itself."""

    def gone() -> bool:
        with contextlib.suppress(OSError):
            cgroup.rmdir()
        return not cgroup.exists()

    machine.wait_until(gone, 60, f"the processes in {cgroup} to end")


def first_process(cgroup: Path) -> int | None:
    """Return the process id, as the machine sees it, of the systemd in a host's cgroup, or None if it has none."""
    with contextlib.suppress(OSError):
        for pid in (cgroup / "init.scope/cgroup.procs").read_text().split():
            status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            if status["NSpid"].split()[-1] == "1":
                return int(pid)
    return None
