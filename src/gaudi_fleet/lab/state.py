"""The bulky state of a lab that runs: a folder in the cache, locked for as long as the lab lives.

cgroup, network           links to the hosts' cgroup and the lab's network namespace
hosts.json, keeper.log    what the keeper boots, and what it has to say
NAME/rootfs               a link to the shared root file system that a host boots
NAME/disk, NAME/docker    what a host has written
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from gaudi_fleet.lab import cache, cgroups, machine
from gaudi_fleet.lab.topology import Host

PREFIX = "gaudi-fleet-lab-"


@dataclass(frozen=True)
class State:
    folder: Path

    @staticmethod
    def named_in(pointer: Path) -> State | None:
        """The state that a project's file names. Since a state gets removed, no other kind of folder will do."""
        folder = Path(pointer.read_text().rstrip("\n")) if pointer.is_file() else Path()
        return State(folder) if folder.parent.name == "labs" and folder.name.startswith(PREFIX) else None

    @property
    def cgroup(self) -> Path:
        return (self.folder / "cgroup").readlink()

    @property
    def network(self) -> Path:
        return (self.folder / "network").readlink()

    @property
    def log(self) -> Path:
        return self.folder / "keeper.log"

    def hosts(self) -> list[Host]:
        return [Host(**host) for host in json.loads((self.folder / "hosts.json").read_text())]

    def disk(self, host: Host) -> Path:
        return self.folder / host.name / "disk"

    def is_alive(self) -> bool:
        try:
            with _opened(self.folder) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def end_hosts(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            cgroups.remove(self.cgroup)

    def remove(self) -> None:
        self.end_hosts()
        shutil.rmtree(self.folder, ignore_errors=True)


@contextlib.contextmanager
def new_state(hosts: Mapping[Host, Path]) -> Iterator[tuple[State, int]]:
    """A new state for these hosts, each with its root file system, and the descriptor that holds its lock.

    The lab lives until all copies of that are closed.
    """
    labs, name = cache.home() / "labs", PREFIX + secrets.token_hex(4)
    cgroup = cgroups.own_cgroup(Path("/proc/self/mounts").read_text(), Path("/proc/self/cgroup").read_text()) / name
    for left in map(State, labs.glob(f"{PREFIX}*")):
        if not left.is_alive():  # Its keeper was killed, or the machine has rebooted.
            left.remove()

    unlisted = labs / f".{name}"  # Until it is locked, another `up` would sweep it away.
    unlisted.mkdir(parents=True)
    with _opened(unlisted) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        state = State(unlisted.rename(labs / name))
        try:
            for host, rootfs in hosts.items():
                (state.folder / host.name).mkdir()
                (state.folder / host.name / "rootfs").symlink_to(rootfs)
            (state.folder / "cgroup").symlink_to(cgroup)
            (state.folder / "hosts.json").write_text(json.dumps([asdict(host) for host in hosts]))
            cgroups.create(cgroup)
            yield state, lock
        except BaseException:
            state.remove()
            raise


def end(state: State) -> None:
    state.end_hosts()
    machine.wait_until(lambda: not state.is_alive(), 120, "its keeper to end")
    state.remove()


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
