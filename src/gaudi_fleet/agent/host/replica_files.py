"""Reads and writes each replica's files on a host: its configuration, run state, probe results ("receipts") and logs.

It also stores the host's holds, the operator's orders that keep a replica or the whole host out of traffic.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .. import paths, process, store
from ..errors import HostError
from ..model.activity import LatencyInterval, RecentLatency
from ..model.probes import EngineFeatures, Suite
from ..model.replica import Assignment, EngineStart, GateState, Hold, Holds, Phase, Receipt, Replica, phase_of
from ..model.timers import Timers
from . import disks
from .mirrored_record import MirroredRecord

LOST_TIMEOUT = 1800  # The start_timeout and drain_timeout of a replica whose record is lost.
RECEIPTS_KEPT, LOGS_KEPT = 200, 10


class ReplicaFiles:
    """One replica's files. Every call reads them again, because the engine unit, the gate and jobs all write them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = paths.REPLICAS / name
        self.runs = paths.RUNS / name
        self.link = self.folder / "current"  # The unit names this link, so that people can find the release.
        self._run, self._boots = paths.RUN / "replicas" / name, self.folder / "boots"
        this_boot = self._boots / _boot_id()  # Like /run, this folder counts only until the next boot.
        self._record = MirroredRecord(Replica, self.folder / "replica.json", paths.COPIES / "replicas" / f"{name}.json")
        self._start = MirroredRecord(EngineStart, self._run / "start.json", this_boot / "start.json")
        self._gate_state = MirroredRecord(GateState, self._run / "finding.json", this_boot / "finding.json")
        self.records = self._record, self._start, self._gate_state

    def find(self) -> Replica | None:
        """Return the replica's record. If that is lost, rebuild what can be from its socket unit and its container."""
        return self._record.read() or _salvage(self.name)

    def load(self) -> Replica:
        if (replica := self.find()) is None:
            raise HostError(f"this host has no replica {self.name}")
        return replica

    def save(self, replica: Replica) -> None:
        self._record.save(replica)
        with contextlib.suppress(OSError):
            self.link_to(replica)

    def link_to(self, replica: Replica) -> None:
        store.link(self.link, paths.RELEASES / replica.current.release)

    def delete(self) -> None:
        import shutil

        self._record.delete()
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.rmtree(self._run, ignore_errors=True)

    def delete_earlier_boots(self) -> None:
        import shutil

        for folder in (folder for folder in self._boots.glob("*") if folder.name != _boot_id()):
            shutil.rmtree(folder, ignore_errors=True)

    def start(self) -> EngineStart | None:
        """Return the engine's latest start since the host booted."""
        return self._start.read()

    def save_start(self, start: EngineStart) -> None:
        """Record a start or a stop. If that cannot be done, the old record is erased, which closes the gate."""
        self._start.save(start, or_erase=True)

    def gate_state(self) -> GateState | None:
        return self._gate_state.read()

    def gate_state_of(self, start: EngineStart) -> GateState:
        """Return the gate's state for this start, which is STARTING if the gate has written none."""
        last = self.gate_state()
        if last is not None and last.invocation == start.invocation:
            return last
        return GateState(start.invocation, Phase.STARTING, stalls=last.stalls if last else 0)

    def save_gate_state(self, state: GateState) -> None:
        self._gate_state.save(state, or_erase=state.phase is not Phase.SERVING)

    def recent_intervals(self) -> tuple[LatencyInterval, ...]:
        """Return the recent windows of inter-token latency that the gate has saved for the engine's latest start."""
        pace = store.find(RecentLatency, self._run / "pace")
        return pace.intervals if pace and (start := self.start()) and start.invocation == pace.invocation else ()

    def keep_pace(self, pace: RecentLatency) -> None:
        with contextlib.suppress(OSError):  # The latency is only reported, so a failed save must never close a gate.
            store.save(self._run / "pace", pace)

    def probe_again(self) -> None:
        """Close the gate until the probes have passed again."""
        if state := self.gate_state():
            self.save_gate_state(replace(state, phase=Phase.PROBING, detail=""))

    def phase(self) -> tuple[Phase, str]:
        found = phase_of(self.start(), self.gate_state(), next((h for h in holds() if h.covers(self.name)), None))
        if found[0] not in (Phase.HELD, Phase.DRAINING) and (doubt := self._why_not_trusted(found[0])):
            return Phase.FAILED, doubt
        return (Phase.PROBING, "trying new settings") if found[0] is Phase.SERVING and self._is_set_aside() else found

    def _why_not_trusted(self, phase: Phase) -> str:
        """Return why the gate must be closed whatever the probes have found, or ""."""
        if (replica := self._record.read()) is None or replica.is_lost:
            return f"its record, {self._record.path}, is lost"
        if phase is not Phase.SERVING:
            return ""
        if holds_record().exists() and holds_record().read() is None:
            return f"it may be held, since {paths.HOLDS} is damaged"
        if not os.access(self._run, os.W_OK) and disks.unwritable([str(self.folder)]):
            return f"its gate could not be closed again, since neither {self._run} nor {self.folder} can be written"
        return ""

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Keep the gate closed during the block. This is a file lock, so it is released even if the process dies."""
        with (self._run / "aside").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _is_set_aside(self) -> bool:
        try:
            with (self._run / "aside").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def admission(self, release: str) -> Receipt | None:
        """Return the record of the probe run that first let the newest start of this release into traffic."""
        found = None
        for path in sorted(self.runs.glob("*.json"), reverse=True):
            receipt = store.find(Receipt, path)
            if found and receipt and receipt.invocation != found.invocation:
                break
            if receipt and receipt.passed and receipt.release == release:
                found = receipt
        return found

    def newest_receipt(self) -> Receipt | None:
        path = max(self.runs.glob("*.json"), default=None)
        return store.find(Receipt, path) if path else None

    def keep_receipt(self, receipt: Receipt) -> None:
        store.save(self._new_run_file(receipt.invocation, ".json", RECEIPTS_KEPT), receipt)

    def keep_log(self, invocation: str, log: str) -> None:
        store.write(self._new_run_file(invocation, ".log", LOGS_KEPT), log.encode(), mode=0o640)

    def _new_run_file(self, invocation: str, suffix: str, kept: int) -> Path:
        from datetime import datetime, timezone

        for old in sorted(self.runs.glob(f"*{suffix}"), reverse=True)[kept - 1 :]:
            old.unlink(missing_ok=True)
        return self.runs / f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}-{invocation}{suffix}"


def all_replicas() -> list[ReplicaFiles]:
    """Return the files of every replica on this host, including one of which only the engine unit is left."""
    names = {folder.name for folder in paths.REPLICAS.glob("[!.]*") if folder.is_dir()}
    names |= {unit.stem.removeprefix("gaudi-engine-") for unit in paths.UNITS.glob(paths.engine_unit("*"))}
    return [ReplicaFiles(name) for name in sorted(names) if re.fullmatch(r".+-\d+", name)]


def complete_copies() -> None:
    """Create the backup copies that an earlier version did not keep, so that they exist before a file is damaged."""
    mend_holds()
    for record in (record for files in all_replicas() for record in files.records):
        record.mend()


def _salvage(name: str) -> Replica | None:
    """Return enough of a replica to drain and replace it: its slot and, if its engine is running, its cards."""
    known = process.attempt(
        "docker", "inspect", "--format={{json .Config.Env}}", paths.container(name), timeout=2
    ).stdout
    modules = re.search(r'"HABANA_VISIBLE_MODULES=([\d,]+)"', known)
    with contextlib.suppress(OSError):
        known += (paths.UNITS / paths.gate_socket(name)).read_text(errors="replace")
    if port := re.search(r'"GAUDI_FLEET_PORT=(\d{5})"', known):
        slot = int(port[1]) - paths.engine_port(0)
    elif port := re.search(r"ListenStream=(\d{5})", known):
        slot = int(port[1]) - paths.gate_port(0)
    else:
        return None
    cards = tuple(map(int, modules[1].split(","))) if modules else ()
    unknown = Assignment("", "unknown", "", cards, Suite(EngineFeatures(""), ()))
    return Replica(name, name.rpartition("-")[0], slot, unknown, None, LOST_TIMEOUT, LOST_TIMEOUT, Timers())


@functools.cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def host_receipts() -> Iterator[Receipt]:
    """Yield the receipts of every replica that this host has had, newest first.

    They end at the first that cannot be read, because it may have recorded a failure.
    """
    for path in sorted(paths.RUNS.glob("*/*.json"), key=lambda path: path.name, reverse=True):
        try:
            receipt = store.load(Receipt, path)
        except (HostError, OSError):
            return
        if receipt:
            yield receipt


def holds() -> tuple[Hold, ...]:
    return stored_holds().holds


def stored_holds() -> Holds:
    return holds_record().read() or Holds()


def holds_record() -> MirroredRecord[Holds]:
    return MirroredRecord(Holds, paths.HOLDS, paths.COPIES / paths.HOLDS.name, paths.RUN / paths.HOLDS.name)


def holds_survive_reboot() -> bool:
    """Whether the holds are stored where they survive a reboot.

    The backup copy counts only if the agent has a copy of itself, since an older agent that has none reads no backups.
    """
    places = holds_record().up_to_date()
    if not places or paths.HOLDS in places:
        return True
    return paths.COPIES / paths.HOLDS.name in places and paths.AGENT_COPY.exists()


def mend_holds() -> None:
    """Write the holds to all of their files. An empty list is written too, to tell a damaged file from a lost hold."""
    if holds_record().read() is None:
        holds_record().save(Holds())
    holds_record().mend()
