"""Starts and ends a lab (a test fleet in Linux namespaces on one machine), and runs commands on its hosts.

The `lab` command and the tests both do so through the class `Lab`.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.lab import capacity, cgroups, hosts, images, limits, machine, project, repositories, supervisor
from gaudi_fleet.lab.rootfs import bare_system, root_file_system
from gaudi_fleet.lab.state import State, end, new_state
from gaudi_fleet.lab.systems import DEFAULT_SYSTEM, System
from gaudi_fleet.lab.topology import DEPOT, HUB, REGISTRY, Host, topology

BOOT_TIMEOUT = 180
HOST_ENVIRONMENT = ("HOME=/root", "LANG=C.UTF-8", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin")
SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=10",
    "IdentitiesOnly=yes",
    f"IdentityFile={project.KEY}",
    "ServerAliveInterval=10",
    "StrictHostKeyChecking=yes",
    f"UserKnownHostsFile={project.KNOWN_HOSTS}",
)


class Lab:
    """A lab, identified by the folder of its project. The object holds no state, so any process can make one."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()

    def up(
        self,
        gaudi_hosts: int = 3,
        balancers: int = 1,
        ttl: float = 3600,
        say: Callable[[str], None] = print,
        bare: bool = False,
        system: System = DEFAULT_SYSTEM,
        volumes: Sequence[str] = (),
    ) -> None:
        """Boot the hosts and write the project. After `ttl` seconds the lab ends itself.

        The Gaudi hosts and the balancers run `system`. The images and the depot (the host that serves the registry,
        the model hub and apt) always have the default one. On the Gaudi hosts and the balancers, each folder in
        `volumes` is a tmpfs that outlasts a reboot, so that a test can fill it. Other folders are on the machine's
        own disk.
        """
        machine.require("ip", "mount", "nsenter", "pivot_root", "ssh", "ssh-keygen", "unshare")
        members = topology(gaudi_hosts, balancers, bare, volumes)
        with _ordinary_umask():
            self._claim_folder()
            rootfs = root_file_system(say)
            built = images.build(rootfs, say)
            fleet_rootfs, debs = bare_system(say, system) if bare else (root_file_system(say, system), None)
            cap = capacity.most_hosts(limits.machine_resources().cores)
            with (
                capacity.claimed(capacity.Claim(str(self.folder), len(members)), cap, say) as claim,
                new_state({host: rootfs if host == DEPOT else fleet_rootfs for host in members}, say) as (state, lock),
            ):
                self._record(state)
                key = hosts.new_key(self.folder / project.KEY)
                known_hosts = [hosts.write_disk(state.disk(host), host, members, key, system) for host in members]
                (self.folder / project.KNOWN_HOSTS).write_text("".join(known_hosts))
                references = images.publish(state.disk(DEPOT) / hosts.REGISTRY_STORAGE, built)
                if debs:
                    repositories.publish(state.disk(DEPOT) / hosts.APT_ROOT, debs, system.suite)
                project.save(self.folder, project.render(self.folder, members, references), say)
                process = supervisor.start(state, (claim, lock), ttl)
                for host in members:
                    self._wait_for_boot(host, lab_ended=lambda: process.returncode is not None)
                    self.run(host.name, f"systemctl status {'ssh' if host.bare else hosts.UNITS[host.role]}")

    def down(self) -> bool:
        """End the lab, keep its project, and return whether it was up."""
        machine.require()
        was_up = self.is_up()
        if state := State.named_in(self.folder / project.STATE):
            end(state)
        return was_up

    def is_up(self) -> bool:
        state = State.named_in(self.folder / project.STATE)
        return state is not None and state.is_alive()

    @property
    def hosts(self) -> dict[str, Host]:
        """The lab's hosts by name, including the depot, which serves the registry and the model hub."""
        return {host.name: host for host in self._state().hosts()}

    @property
    def network(self) -> Path:
        """The network namespace in which the controller reaches the hosts."""
        return self._state().network

    def command(self, argv: Sequence[str | Path]) -> list[str]:
        """Return a command line that runs `argv` in the project's folder, on the lab's network.

        Each program on the way replaces itself with the next, so signals and the exit status pass straight through.
        """
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        # The lab's network has no way to a proxy.
        no_proxy = [f"--unset={name}" for name in os.environ if name.lower().endswith("_proxy")]
        environment = ["env", f"--chdir={self.folder}", *no_proxy, f"PATH={path}", f"PWD={self.folder}"]
        return ["nsenter", f"--net={self.network}", *environment, *map(str, argv)]

    def ssh_command(self, name: str, line: str | None) -> list[str]:
        """Return a command line that runs a shell line as root over SSH, or opens a shell if there is no line."""
        target = f"ops@{self._host(name).address}"
        remote = ["-t", target, "sudo -i"] if line is None else [target, f"sudo -H bash -c {shlex.quote(line)}"]
        return self.command(["ssh", "-F", os.devnull, *(f"-o{option}" for option in SSH_OPTIONS), *remote])

    def ssh(
        self, name: str, line: str, *, check: bool = True, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        return _capture(self.ssh_command(name, line), name, line, check, timeout)

    def run(
        self, name: str, line: str, *, check: bool = True, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        """Run a shell line as root, as at the host's console. This is quicker than SSH, and works on a cut-off host."""
        if (pid := self.init_pid(name)) is None:
            raise FleetError(Problem(name, "is not running"))
        enter = ["nsenter", f"--target={pid}", "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup"]
        shell = ["/usr/bin/env", "-i", *HOST_ENVIRONMENT, "bash", "-c", line]
        # In the host's cgroups, the command counts against the lab's limits and cannot outlive the host.
        join = cgroups.inside(self._state().cgroups_of(self._host(name)))
        return _capture([*join, *enter, *shell], name, line, check, timeout)

    def cut(self, name: str) -> None:
        """Pull the host's network cable, until `reconnect` or its next boot."""
        machine.run(*self.command(["ip", "link", "set", self._host(name).name, "down"]))

    def reconnect(self, name: str) -> None:
        machine.run(*self.command(["ip", "link", "set", self._host(name).name, "up"]))

    def reboot(self, name: str, timeout: float = BOOT_TIMEOUT) -> None:
        """Reboot the host cleanly, and wait until it is back and has started its units."""
        before = self.init_pid(name)
        self.run(name, "systemctl reboot", check=False)  # The reboot may end this very command.
        machine.wait_until(lambda: self.init_pid(name) != before, timeout, f"{name} to shut down")
        self._wait_for_boot(self._host(name), lab_ended=lambda: not self.is_up())

    def _wait_for_boot(self, host: Host, lab_ended: Callable[[], bool]) -> None:
        state = self._state()
        line = "systemctl is-system-running --wait | grep -qE 'running|degraded'"
        if host == DEPOT:
            line += f" && curl -s -o /dev/null http://{REGISTRY} && curl -s -o /dev/null {HUB}"

        def booted() -> bool:
            if lab_ended() or (state.folder / host.name / "off").exists():
                log = machine.tail(state.log.read_text()) if state.log.exists() else "  the lab has ended"
                raise FleetError(Problem(host.name, f"did not boot:\n{log}"))
            started = self.init_pid(host.name) is not None
            return started and self.run(host.name, line, check=False, timeout=BOOT_TIMEOUT).returncode == 0

        machine.wait_until(booted, BOOT_TIMEOUT, f"{host.name} to boot")

    def _claim_folder(self) -> None:
        """Make the folder a lab's, unless it holds a lab that is up or a project of the user's own."""
        self._refuse_if_up()
        ours = self.folder / project.STATE.parent
        if not ours.is_dir() and (taken := [name for name in project.FILES if (self.folder / name).exists()]):
            raise InputError(Problem(str(self.folder), f"has a {taken[0]} of its own", "give the lab a new folder"))
        try:
            ours.mkdir(parents=True, exist_ok=True)
            (ours / ".gitignore").write_text("*\n")
        except OSError as error:
            raise InputError(Problem(str(self.folder), f"cannot hold a lab ({error.strerror})")) from error

    def _record(self, state: State) -> None:
        """Note in the project where the lab's state is, so that other processes can find the lab."""
        self._refuse_if_up()  # The builds since the first check may have taken minutes.
        (self.folder / project.STATE).write_text(f"{state.folder}\n")

    def _refuse_if_up(self) -> None:
        if self.is_up():
            raise InputError(Problem(str(self.folder), "its lab is already up", f"to end it: {self._hint('down')}"))

    def _state(self) -> State:
        machine.require()
        state = State.named_in(self.folder / project.STATE)
        if state is None or not state.is_alive():
            raise InputError(Problem(str(self.folder), "no lab is up here", f"to start one: {self._hint('up')}"))
        return state

    def _host(self, name: str) -> Host:
        if name not in (known := self.hosts):
            raise InputError(Problem(name, "the lab has no such host", f"use one of {', '.join(known)}"))
        return known[name]

    def init_pid(self, name: str) -> int | None:
        """Return the process id, as the machine sees it, of the host's systemd, or None while the host is down."""
        return cgroups.first_process(self._state().cgroup / self._host(name).name)

    def _hint(self, verb: str) -> str:
        return shlex.join(["gaudi-fleet", "lab", verb, str(self.folder)])


def _capture(argv: list[str], host: str, line: str, check: bool, timeout: float) -> subprocess.CompletedProcess[str]:
    """Run a command in a session of its own, so that a signal to its process group (`kill 0`) cannot reach ours."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, start_new_session=True
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise FleetError(Problem(host, f"`{line}` did not end within {timeout:g} s")) from None
        finally:
            if process.returncode is None:  # The time is up, or a Ctrl-C came, which does not reach that session.
                os.killpg(process.pid, signal.SIGKILL)
    done = subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)
    if check and done.returncode:
        output = machine.tail(done.stdout + done.stderr)
        raise FleetError(Problem(host, f"`{line}` ended with status {done.returncode}:\n{output}"))
    return done


@contextlib.contextmanager
def _ordinary_umask() -> Iterator[None]:
    """Use a umask of 022, because the files become a host's /etc and /usr, which all its users must be able to read."""
    previous = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(previous)
