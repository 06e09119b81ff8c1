"""Supervises a lab (a test fleet): owns its network, boots and reboots its hosts, and cleans up when it ends.

It also ends a lab whose time to live is over. It is the first process of a PID namespace that contains every host, so
even if it is killed no host outlives it.
"""

from __future__ import annotations

import contextlib
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gaudi_fleet.lab import cgroups, machine
from gaudi_fleet.lab.standins.cards import sysfs
from gaudi_fleet.lab.standins.packages import MODULE
from gaudi_fleet.lab.state import State
from gaudi_fleet.lab.topology import CONTROLLER_ADDRESS, Host, mac_address

# This is how the kernel reports that the first process of a PID namespace asked for a reboot.
REBOOTED = -signal.SIGHUP
VOLUME_SIZE = "2g"  # A deploy wants 1 GB to spare. Only what is written takes memory.
SOCKET_TABLE_SIZE = Path("/proc/sys/net/ipv4/tcp_child_ehash_entries")  # a setting of the lab's network namespace


def start(state: State, locks: Sequence[int], ttl: float) -> subprocess.Popen[bytes]:
    """Start a lab's supervisor, which holds these descriptors open until it ends."""
    # Hosts boot from a copy, since the package may be upgraded or removed before a host reboots.
    shutil.copy(Path(__file__).with_name("boot.sh"), state.folder)
    namespaces = ("unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc")
    with state.log.open("w") as log:
        process = subprocess.Popen(
            [*namespaces, sys.executable, "-m", "gaudi_fleet.lab.supervisor", state.folder, str(ttl)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            pass_fds=locks,
            start_new_session=True,
        )
    network = Path(f"/proc/{process.pid}/ns/net")
    # Until `unshare` has run, this path is still the machine's own network, which must not be linked as the lab's.
    machine.wait_until(lambda: not network.exists() or not network.samefile("/proc/self/ns/net"), 60, "its network")
    (state.folder / "network").symlink_to(network)
    # Without this, a caller that outlives the lab would be left with a zombie process.
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def supervise(state: State, ttl: float) -> None:
    """Create the network and run the hosts, until their cgroup is removed or `ttl` seconds have passed."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup a reboot would otherwise go unnoticed.
    # Each host gets a table of TCP sockets of its own, where Linux can do that. Listing the machine's is slow.
    if SOCKET_TABLE_SIZE.exists():
        SOCKET_TABLE_SIZE.write_text("8192")
    machine.run("ip", "link", "set", "lo", "up")
    machine.run("ip", "link", "add", "bridge0", "address", mac_address(CONTROLLER_ADDRESS), "up", "type", "bridge")
    machine.run("ip", "address", "add", f"{CONTROLLER_ADDRESS}/24", "dev", "bridge0")
    running = [threading.Thread(target=_run_host, args=(state, host), daemon=True) for host in state.hosts()]
    for thread in running:
        thread.start()

    cgroup, deadline = state.cgroup, time.monotonic() + ttl
    while cgroup.exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    state.end_hosts()
    for thread in running:
        thread.join()  # Until it ends, the thread may write to the state folder.
    state.remove()


def _run_host(state: State, host: Host) -> None:
    """Boot a host, and boot it again each time that it asks for a reboot."""
    folder, cgroup = state.folder / host.name, state.cgroup / host.name
    script = ("sh", "../boot.sh", host.name, host.address, mac_address(host.address))
    boot = (*cgroups.inside(state.cgroups_of(host)), "unshare", "--net", *script)
    indexes: list[int] = []
    status: int = REBOOTED
    try:
        with _mounted_disk(folder, host.volumes):
            while status == REBOOTED:
                if host.role == "gaudi":
                    indexes = sysfs.shuffle(indexes)
                    _write_cards(state, host, indexes)
                cgroup.mkdir()
                status = subprocess.run(boot, cwd=folder, start_new_session=True).returncode
                cgroups.remove(cgroup)
    finally:
        (folder / "off").touch()


def _write_cards(state: State, host: Host, indexes: list[int]) -> None:
    """Write the stand-in cards' sysfs for the next boot, with the driver that the host last built, if any."""
    folder = state.folder / host.name
    shutil.rmtree(folder / "sys", ignore_errors=True)
    cpus, built = Path("/sys/devices/system/cpu/online").read_text().strip(), state.disk(host) / MODULE
    driver = built.read_text().strip() if built.is_file() else sysfs.DRIVER_VERSION
    sysfs.write_cards(folder / "sys", indexes, cpus, driver)


@contextlib.contextmanager
def _mounted_disk(folder: Path, volumes: Sequence[str]) -> Iterator[None]:
    """Mount a host's overlay on `root`, and its volumes, once for all its boots.

    What the kernel does with two overlays on one upper folder is undefined, and a new mount at each boot could not
    know that the last one had gone. A volatile overlay never waits for the machine's disk.
    """
    for name in ("work", "root"):
        (folder / name).mkdir()
    options = "lowerdir=rootfs,upperdir=disk,workdir=work,volatile"
    machine.run("env", f"--chdir={folder}", "mount", "-t", "overlay", "-o", options, "overlay", "root")
    try:
        for volume in volumes:
            options = f"size={VOLUME_SIZE},mode=755,X-mount.mkdir"
            machine.run("mount", "-t", "tmpfs", "-o", options, "volume", folder / "root" / volume.lstrip("/"))
        yield
    finally:
        machine.run("umount", "--recursive", folder / "root")


if __name__ == "__main__":
    supervise(State(Path(sys.argv[1])), float(sys.argv[2]))
