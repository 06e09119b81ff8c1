"""Keeps the disks and other state of a running lab (a test fleet) in a cache folder, locked while the lab is up.

cgroup, network           links to the hosts' cgroup and the lab's network namespace
limits/CONTROLLER         links to the hosts' version 1 cgroups, on a machine that has a controller there
hosts.json                the hosts that the supervisor boots
supervisor.log            the output of the supervisor and of the hosts' boots
NAME/rootfs               a link to the shared root file system that a host boots
NAME/disk                 what a host has written, except for Docker's and containerd's stores
NAME/docker, containerd   those two stores
NAME/off                  a marker that the host has stopped for good
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from gaudi_fleet.lab import cache, cgroups, limits, machine
from gaudi_fleet.lab.topology import Host

PREFIX = "gaudi-fleet-lab-"


@dataclass(frozen=True)
class State:
    folder: Path

    @staticmethod
    def named_in(pointer: Path) -> State | None:
        """Return the state whose folder is named in the file `pointer`, or None.

        Ending a lab deletes that folder, so a path that does not look like a lab's state is ignored.
        """
        folder = Path(pointer.read_text().rstrip("\n")) if pointer.is_file() else Path()
        return State(folder) if folder.parent.name == "labs" and folder.name.startswith(PREFIX) else None

    @property
    def cgroup(self) -> Path:
        return (self.folder / "cgroup").readlink()

    @property
    def version_1_cgroups(self) -> list[Path]:
        return [link.readlink() for link in sorted(self.folder.glob("limits/*")) if link.exists()]

    def cgroups_of(self, host: Host) -> list[Path]:
        """Return the cgroups that each process of a host joins. The host is killed through the first."""
        return [self.cgroup / host.name, *self.version_1_cgroups]

    @property
    def network(self) -> Path:
        return (self.folder / "network").readlink()

    @property
    def log(self) -> Path:
        return self.folder / "supervisor.log"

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
            for cgroup in self.version_1_cgroups:
                cgroups.remove_version_1(cgroup)

    def remove(self) -> None:
        self.end_hosts()
        shutil.rmtree(self.folder, ignore_errors=True)


@contextlib.contextmanager
def new_state(hosts: Mapping[Host, Path], say: Callable[[str], None] = print) -> Iterator[tuple[State, int]]:
    """Create the state for these hosts, each with its root file system. Yield it, and the descriptor of its lock.

    The lab counts as up until all copies of that descriptor are closed. States that dead labs left are removed first.
    """
    labs, name = cache.home() / "labs", PREFIX + secrets.token_hex(4)
    for earlier in map(State, labs.glob(f"{PREFIX}*")):
        if not earlier.is_alive():  # Its supervisor was killed, or the machine has rebooted.
            earlier.remove()

    unlisted = labs / f".{name}"  # Until it is locked, another `up` would sweep it away.
    unlisted.mkdir(parents=True)
    state = State(labs / name)
    try:
        with _opened(unlisted) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            unlisted.rename(state.folder)
            for host, rootfs in hosts.items():
                (state.folder / host.name).mkdir()
                (state.folder / host.name / "rootfs").symlink_to(rootfs)
            (state.folder / "hosts.json").write_text(json.dumps([asdict(host) for host in hosts]))
            if unlimited := _create_cgroups(state):
                say(f"This machine's cgroups let the lab set no limit on: {', '.join(unlimited)}")
            yield state, lock
    except BaseException:
        end(state)
        raise


def _create_cgroups(state: State) -> list[str]:
    """Create the lab's cgroups with their limits, and return the controllers that have none.

    Each is linked before it is created, so that whoever removes the state finds it.
    """
    name, proc = state.folder.name, [Path("/proc/self", file).read_text() for file in ("mounts", "cgroup")]
    (state.folder / "cgroup").symlink_to(limits.parent_with_controllers(cgroups.own_cgroup(*proc)) / name)
    cgroups.create(state.cgroup)
    own = cgroups.own_version_1_cgroups(*proc)
    version_1 = {controller: own[controller] / name for controller in limits.CONTROLLERS if controller in own}
    (state.folder / "limits").mkdir()
    for controller, cgroup in version_1.items():
        (state.folder / "limits" / controller).symlink_to(cgroup)
    return limits.apply(state.cgroup, version_1, limits.machine_resources())


def end(state: State) -> None:
    """End a lab. Its files are deleted only after its supervisor has gone, and the hosts' mounts with it."""
    state.end_hosts()
    machine.wait_until(lambda: not state.is_alive(), 120, "its supervisor to end")
    state.remove()


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
