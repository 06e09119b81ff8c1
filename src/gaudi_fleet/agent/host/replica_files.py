"""Reads and writes the files in which a host keeps each replica's record, state, receipts and logs."""

from __future__ import annotations

import contextlib
import fcntl
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .. import paths, store
from ..errors import HostError
from ..model.replica import EngineStart, GateState, Hold, Holds, Phase, Receipt, Replica, phase_of

RECEIPTS_KEPT, LOGS_KEPT = 200, 10


class ReplicaFiles:
    """One replica's files. Nothing is cached, because the engine unit, the gate and jobs all write them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = paths.REPLICAS / name
        self.runs = paths.RUNS / name
        self._record = self.folder / "replica.json"
        self._run = paths.RUN / "replicas" / name

    def find(self) -> Replica | None:
        return store.load(Replica, self._record)

    def load(self) -> Replica:
        if (replica := self.find()) is None:
            raise HostError(f"this host has no replica {self.name}")
        return replica

    def save(self, replica: Replica) -> None:
        store.save(self._record, replica)
        # The unit names this link, so that people can find the release.
        store.link(self.folder / "current", paths.RELEASES / replica.current.release)

    def delete(self) -> None:
        import shutil

        self._record.unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.rmtree(self._run, ignore_errors=True)

    def start(self) -> EngineStart | None:
        """Return the engine's latest start since the host booted."""
        return store.load(EngineStart, self._run / "start.json")

    def save_start(self, start: EngineStart) -> None:
        store.save(self._run / "start.json", start)

    def gate_state(self) -> GateState | None:
        return store.load(GateState, self._run / "finding.json")

    def gate_state_of(self, start: EngineStart) -> GateState:
        """Return the gate's state for this start, which is STARTING if the gate has written none."""
        last = self.gate_state()
        if last is not None and last.invocation == start.invocation:
            return last
        return GateState(start.invocation, Phase.STARTING, stalls=last.stalls if last else 0)

    def save_gate_state(self, state: GateState) -> None:
        store.save(self._run / "finding.json", state)

    def probe_again(self) -> None:
        """Close the gate until the probes have passed again."""
        if state := self.gate_state():
            self.save_gate_state(replace(state, phase=Phase.PROBING, detail=""))

    def phase(self) -> tuple[Phase, str]:
        found = phase_of(self.start(), self.gate_state(), next((h for h in holds() if h.covers(self.name)), None))
        return (Phase.PROBING, "trying new settings") if found[0] is Phase.SERVING and self._is_set_aside() else found

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Keep the gate closed during the block. This is a file lock, so it ends however this process does."""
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
        """Return the receipt that admitted the newest start of this release."""
        found = None
        for path in sorted(self.runs.glob("*.json"), reverse=True):
            try:
                receipt = store.load(Receipt, path)
            except store.DamagedState:
                continue
            if found and receipt and receipt.invocation != found.invocation:
                break
            if receipt and receipt.passed and receipt.release == release:
                found = receipt
        return found

    def newest_receipt(self) -> Receipt | None:
        path = max(self.runs.glob("*.json"), default=None)
        try:
            return store.load(Receipt, path) if path else None
        except store.DamagedState:
            return None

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
    """Return the files of every replica on this host."""
    return [ReplicaFiles(record.parent.name) for record in sorted(paths.REPLICAS.glob("*/replica.json"))]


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
    return store.load(Holds, paths.HOLDS) or Holds()
