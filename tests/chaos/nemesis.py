"""Injects a chaos run's faults (crashes, hangs, partitions, full disks, damaged files) and undoes them.

It records those that took effect. Each stays inside one simulated host, or hits the running command.
"""

from __future__ import annotations

import contextlib
import itertools
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator

from chaos import clients, fleet
from chaos.checker.history import CLIENTS, CONTROLLER, EVERYBODY, Fault
from chaos.operations import Operator
from chaos.schedule import CONFIG, STATE, PlannedFault
from gaudi_fleet.errors import FleetError
from gaudi_fleet.lab.topology import CONTROLLER_ADDRESS
from lab.rig import Rig, wait_for

# The disk is shrunk to what it holds, and the little that is left is filled. Anything but a tmpfs is refused, since the
# hosts' other folders are on the machine's own disk.
FILL = """
    [ "$(findmnt -n -o FSTYPE --mountpoint {disk})" = tmpfs ] || exit 1
    mount -o remount,size=$(($(df -k --output=used {disk} | tail -1) + 1024))k {disk} || exit 1
    head -c 8M /dev/zero >>{disk}/.filler; true
"""
EMPTY = "mount -o remount,size=2g {disk}; rm -f {disk}/.filler"
# A process that one lane has frozen is left alone by the other, which would thaw it too early.
SIGNAL = (
    'pid=$({find}); [ "$pid" -gt 1 ] && [ "{name}$(ps -o state= $pid)" != STOPT ] && kill -{name} $pid && echo $pid'
)
DROP = """nft -f - <<END
table ip {table} {{
  chain arriving {{ type filter hook input priority -10; iif != lo ip saddr {peer} drop; }}
  chain leaving {{ type filter hook output priority -10; oif != lo ip daddr {peer} drop; }}
}}
END"""
# The files of ours that may be damaged, by whom they belong to.
FILES = {
    "replica": (f"{STATE}/replicas/{{}}/*", "/run/gaudi-fleet/replicas/{}/*", "/etc/systemd/system/gaudi-*-{}.*"),
    "release": (f"{STATE}/replicas/{{}}/current/*", f"{STATE}/replicas/{{}}/current/cookbook/fixes/apply_all.py"),
    "host": (f"{STATE}/*", f"{STATE}/agents/*", f"{STATE}/images/*", f"{CONFIG}/*", "/etc/systemd/system/gaudi-[br]*"),
}
DAMAGES = {
    "truncated": "truncate -c -s $(($(stat -Lc %s {0}) / 2)) {0}",
    "emptied": "truncate -c -s 0 {0}",
    "removed": "rm {0}",
}
STANDIN_FAULTS = {"wrong-answers": "miss-needle", "stall-engine": "stall"}

Planting = Iterator[dict]  # It plants a fault, yields what that hit, and then undoes it.


class Missed(Exception):
    """There was nothing to hit."""


class Nemesis:
    def __init__(self, rig: Rig, operator: Operator, record: Callable[[Fault], None], stop: threading.Event) -> None:
        self._rig, self._operator, self._record, self._stop = rig, operator, record, stop
        self._tables = itertools.count(1)
        self._addresses = {name: host.address for name, host in rig.lab.hosts.items()}
        self._addresses |= {CONTROLLER: CONTROLLER_ADDRESS, CLIENTS: clients.ADDRESS, EVERYBODY: "0.0.0.0/0"}

    def follow(self, lane: tuple[PlannedFault, ...]) -> None:
        """Plant a lane's faults. Short ones come a second time, so that a slow operation meets some at its end too."""
        again = itertools.takewhile(lambda _: self._operator.running, lane if len(lane) > 1 else ())
        for planned in itertools.chain(lane, again):
            if self._stop.wait(planned.pause):
                return
            with contextlib.suppress(Missed):
                self._inflict(planned)

    def _inflict(self, planned: PlannedFault) -> None:
        if planned.kind.endswith("-controller"):
            self._await_a_command()
        planting, start = getattr(self, f"_{planned.kind.replace('-', '_')}")(planned), time.time()
        hit, planted = {"host": planned.host} | next(planting), time.time()
        self._stop.wait(planned.seconds)
        next(planting, None)
        self._record(Fault(planned.kind, start, planted, time.time(), **hit))

    def _crash_engine(self, planned: PlannedFault) -> Planting:
        yield from self._signal_replica(planned, _engine_pid, "KILL")

    def _hang_engine(self, planned: PlannedFault) -> Planting:
        yield from self._signal_replica(planned, _engine_pid, "STOP")

    def _crash_gate(self, planned: PlannedFault) -> Planting:
        yield from self._signal_replica(planned, _gate_pid, "KILL")

    def _hang_gate(self, planned: PlannedFault) -> Planting:
        yield from self._signal_replica(planned, _gate_pid, "STOP")

    def _wrong_answers(self, planned: PlannedFault) -> Planting:
        replica, name = self._replica(planned), STANDIN_FAULTS[planned.kind]
        self._plant(replica.host, f"echo {name} >>{fleet.faults_file(replica.service)}")
        yield {"host": replica.host, "service": replica.service}
        self._undo(replica.host, f"sed -i /{name}/d {fleet.faults_file(replica.service)}")

    _stall_engine = _wrong_answers

    def _crash_balancer(self, planned: PlannedFault) -> Planting:
        self._plant(planned.host, "systemctl kill --signal KILL gaudi-balancer")
        yield {}

    def _hang_balancer(self, planned: PlannedFault) -> Planting:
        self._plant(planned.host, "systemctl kill --signal STOP gaudi-balancer")
        yield {}
        self._undo(planned.host, "systemctl kill --signal CONT gaudi-balancer; true")

    def _reboot(self, planned: PlannedFault, line: str = "systemctl reboot") -> Planting:
        host, before = planned.host, self._rig.lab.init_pid(planned.host)
        self._rig.run(host, line, check=False)  # The reboot may end this very command.
        wait_for(lambda: self._rig.lab.init_pid(host) != before, f"{host} to go down", 180)
        yield {}
        self._undo(host, "systemctl is-active ssh")

    def _power_cut(self, planned: PlannedFault) -> Planting:
        yield from self._reboot(planned, "reboot --force --no-sync --no-wtmp")

    def _partition(self, planned: PlannedFault) -> Planting:
        table = f"chaos{next(self._tables)}"
        self._plant(planned.host, DROP.format(table=table, peer=self._addresses[planned.option]))
        yield {"peer": planned.option}
        self._undo(planned.host, f"nft 'table ip {table}; delete table ip {table}'")  # A reboot has removed it already.

    def _full_disk(self, planned: PlannedFault) -> Planting:
        self._plant(planned.host, FILL.format(disk=planned.option))
        yield {"detail": planned.option}
        self._undo(planned.host, EMPTY.format(disk=planned.option) + "; true")

    def _read_only_disk(self, planned: PlannedFault) -> Planting:
        self._plant(planned.host, f"mount -o remount,ro {planned.option}")
        yield {"detail": planned.option}
        self._undo(planned.host, f"mount -o remount,rw {planned.option} && rm -f {planned.option}/.filler")

    def _damage(self, planned: PlannedFault) -> Planting:
        hit, name = {"host": planned.host}, ""
        if planned.option != "host":
            replica = self._replica(planned)
            port = replica.port if planned.option == "replica" else 0  # A release is all its replicas'.
            hit, name = {"host": replica.host, "service": replica.service, "port": port}, replica.name
        patterns = " ".join(pattern.format(name) for pattern in FILES[planned.option])
        files = self._plant(hit["host"], f"for f in {patterns}; do [ ! -f $f ] || echo $f; done").split()
        if not files:
            raise Missed
        file, how = files[planned.pick // 6 % len(files)], list(DAMAGES)[planned.pick % 3]
        self._plant(hit["host"], DAMAGES[how].format(shlex.quote(file)))
        yield hit | {"detail": f"{file} {how}"}

    def _kill_controller(self, planned: PlannedFault) -> Planting:
        self._command().kill()
        yield {}

    def _hang_controller(self, planned: PlannedFault) -> Planting:
        (process := self._command()).send_signal(signal.SIGSTOP)
        yield {}
        process.send_signal(signal.SIGCONT)

    def _await_a_command(self) -> None:
        """Wait a little for a command that changes the fleet to be under way."""
        deadline = time.monotonic() + 8
        while not ((running := self._operator.running) and time.time() - running[1] > 2):
            if self._stop.wait(0.1) or time.monotonic() > deadline:
                raise Missed

    def _command(self) -> subprocess.Popen:
        if not (running := self._operator.running):
            raise Missed
        return running[0]

    def _replica(self, planned: PlannedFault) -> fleet.Replica:
        if not (replicas := fleet.replicas_near(self._rig, planned.host)):
            raise Missed
        return replicas[planned.pick % len(replicas)]

    def _signal_replica(self, planned: PlannedFault, find: Callable[[fleet.Replica], str], name: str) -> Planting:
        replica = self._replica(planned)
        pid = self._plant(replica.host, SIGNAL.format(find=find(replica), name=name))
        yield {"host": replica.host, "service": replica.service, "port": replica.port}
        if name == "STOP":
            self._undo(replica.host, f"kill -CONT {pid.strip()}; true")

    def _plant(self, host: str, line: str) -> str:
        try:
            return self._rig.run(host, line).stdout
        except FleetError as error:
            print(f"  missed: {error}", flush=True)
            raise Missed from error

    def _undo(self, host: str, line: str) -> None:
        """Run a line until it succeeds, since the host may be rebooting."""

        def done() -> bool:
            with contextlib.suppress(FleetError):
                return self._rig.run(host, line, check=False).returncode == 0
            return False

        wait_for(done, f"`{line}` on {host}", 180)


def _engine_pid(replica: fleet.Replica) -> str:
    return f"ss -Hltnp 'sport = :{replica.port}' | grep -oPm1 'pid=\\K[0-9]+'"


def _gate_pid(replica: fleet.Replica) -> str:
    return f"systemctl show --value -p MainPID gaudi-gate-{replica.name}.service"
