"""The gate unit: probes each start of its engine, watches it, and writes down what it finds."""

from __future__ import annotations

import contextlib
import signal
import socket
import threading
import time
from dataclasses import replace

from .. import paths, probes, process
from ..host import cards, network
from ..host.replica_files import ReplicaFiles, host_receipts
from ..model.probes import Choice, Mode, Result, Suite, Verdict
from ..model.replica import EngineStart, GateState, Phase, Receipt, Replica, Scope
from .scope import conditions_of, proven_probes, shortened
from .server import GateServer
from .watchdog import Health, Watchdog

TICK = 0.2
LONGEST_RETRY = 3600
ROUNDS_TO_RESTART = 3  # of probing again in vain
SYSTEMD_SOCKET = 3


def serve(name: str) -> None:
    """systemd owns the listening socket, so checks wait, and do not fail, while the gate restarts."""
    files = ReplicaFiles(name)
    answers = GateServer(files, socket.socket(fileno=SYSTEMD_SOCKET))
    keeper = threading.Thread(target=_keep, args=(files,), daemon=True)
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    keeper.start()
    answers.timeout = TICK
    while keeper.is_alive() and not stopping.is_set():
        answers.handle_request()
    answers.server_close()  # waits for the answers under way


def _keep(files: ReplicaFiles) -> None:
    while True:
        start = files.start()
        if start is not None and not start.waiting and start.closed is None:
            EngineMonitor(files, start).keep()
        time.sleep(TICK)


class EngineMonitor:
    """Looks after one start of the engine, and returns when that is over."""

    def __init__(self, files: ReplicaFiles, start: EngineStart) -> None:
        self.files, self.start = files, start
        self.port = paths.engine_port(files.load().slot)
        self.url = f"http://127.0.0.1:{self.port}"
        self.failures = 0
        self.after_stall = False  # the engine has just begun to step again, so the next probes are short

    def keep(self) -> None:
        deadline = time.monotonic() + self.files.load().start_timeout
        while not self._over() and not self._listening():
            if time.monotonic() > deadline:
                self._kill("it is not listening after the start_timeout")
            time.sleep(TICK)
        while not self._over():
            match self._finding().phase:
                case Phase.SERVING | Phase.STALLED:
                    self._watch()
                case Phase.FAILED:
                    self._back_off()
                case _:
                    self._probe()

    def _probe(self) -> None:
        replica = self.files.load()
        self._write(Phase.PROBING)
        conditions = conditions_of(replica.current.suite, cards.loaded_driver())
        scope, suite = self._choose_scope(suite_of(replica), conditions)
        results = probes.run(
            self.url, suite, live=scope is Scope.RECHECK, cancelled=self._called_off, progress=self._show_probes
        )
        # The probes that were never tried go last, so that the first line names the cause.
        failures = sorted((r for r in results if r.blocks), key=lambda result: result.verdict is not Verdict.FAIL)
        if self._too_late_for(Phase.FAILED if failures else Phase.SERVING):
            return
        self._keep_receipt(results, scope, conditions)
        if failures:
            self._write(Phase.FAILED, "\n".join(map(str, failures)))
        else:
            self.failures = 0
            self._write(Phase.SERVING, self._warnings(results, scope))

    def _show_probes(self, progress: str) -> None:
        with contextlib.suppress(OSError):  # The probes must go on even if their progress cannot be saved.
            self._write(Phase.PROBING, progress)

    def _choose_scope(self, suite: Suite, conditions: str) -> tuple[Scope, Suite]:
        after_stall, self.after_stall = self.after_stall, False
        if self.failures:  # known here even if a full disk has kept the receipt from being written
            return Scope.FULL, suite
        if after_stall:
            return Scope.RECHECK, shortened(suite, {choice.name for choice in suite.choices})
        proven = proven_probes(host_receipts(), self.files.name, self.start.release, conditions)
        return Scope.REPEAT if proven else Scope.FULL, shortened(suite, proven)

    def _keep_receipt(self, results: tuple[Result, ...], scope: Scope, conditions: str = "") -> None:
        start, passed = self.start, not any(result.blocks for result in results)
        receipt = Receipt(
            self.files.name, start.release, start.invocation, start.at, time.time(), passed, results, scope, conditions
        )
        with contextlib.suppress(OSError):  # a full disk is no reason to keep a good engine out
            self.files.keep_receipt(receipt)

    def _warnings(self, results: tuple[Result, ...], scope: Scope) -> str:
        """One line for each probe that did not pass. A probe that a recheck left out keeps its earlier warning."""
        admission = self.files.admission(self.start.release) if scope is Scope.RECHECK else None
        earlier = admission.results if admission and admission.invocation == self.start.invocation else ()
        on = {choice.name for choice in self.files.load().current.suite.choices if choice.mode is not Mode.OFF}
        latest = {result.probe: result for result in (*earlier, *results) if result.probe in on}
        return "\n".join(f"warning: {result}" for result in latest.values() if result.verdict is not Verdict.PASS)

    def _back_off(self) -> None:
        if self.failures >= ROUNDS_TO_RESTART and self.files.phase()[0] is not Phase.HELD:
            self._kill(f"its probes have failed {self.failures + 1} times")  # it may hang, or have lost a rank
        self._sleep(min(self.files.load().timers.probe_retry * 2.0 ** min(self.failures, 20), LONGEST_RETRY))
        self.failures += 1
        self._write(Phase.PROBING)

    def _watch(self) -> None:
        replica, warnings = self.files.load(), self._finding().detail
        with contextlib.closing(Watchdog(self.url, replica.current.suite, replica.timers)) as watchdog:
            if self._finding().phase is Phase.STALLED:  # this gate has restarted, or its settings have changed
                watchdog.resume_stall()
            while self._sleep(replica.timers.watch_interval) and self.files.load() == replica:
                before, seen = self._finding(), watchdog.look()
                if self._finding() != before:  # somebody has asked for new probes meanwhile
                    return
                if seen.state is Health.HUNG:
                    self._kill(seen.detail)
                phase = phase_after(before.phase, seen.state)
                self.after_stall = (before.phase, phase) == (Phase.STALLED, Phase.PROBING)
                if phase is Phase.FAILED:  # The record makes the next run a full one, even after a restart.
                    wrong = Result("watchdog", Mode.BLOCK, Verdict.FAIL, "right answers", seen.detail, 0.0)
                    self._keep_receipt((wrong,), Scope.RECHECK)
                self._write(phase, warnings if seen.state is Health.FINE else seen.detail)
                if phase in (Phase.FAILED, Phase.PROBING):
                    return

    def _kill(self, why: str) -> None:
        """systemd starts it again."""
        print(f"killing the engine: {why}", flush=True)
        self.files.save_finding(replace(self._finding(), killed=why))
        process.attempt("docker", "kill", paths.container(self.files.name))

    def _sleep(self, seconds: float) -> bool:
        """False when the start ends or somebody asks for new probes meanwhile."""
        phase, deadline = self._finding().phase, time.monotonic() + seconds
        while not self._over() and self._finding().phase is phase:
            if time.monotonic() >= deadline:
                return True
            time.sleep(min(TICK * 2, seconds))
        return False

    def _listening(self) -> bool:
        return network.accepts_connections(self.port)

    def _over(self) -> bool:
        now = self.files.start()
        return now is None or now.invocation != self.start.invocation or now.closed is not None

    def _called_off(self) -> bool:
        """Whether somebody has stopped this start, or another has taken its place. The engine's death is neither."""
        now = self.files.start()
        return now is None or now.invocation != self.start.invocation or now.asked

    def _too_late_for(self, phase: Phase) -> bool:
        """An engine that has died cannot pass any more, but the probe that killed it is still worth a record."""
        return self._called_off() if phase is Phase.FAILED else self._over()

    def _finding(self) -> GateState:
        return self.files.finding_of(self.start)

    def _write(self, phase: Phase, detail: str = "") -> None:
        before = self._finding()
        if (phase, detail) != (before.phase, before.detail) and not self._too_late_for(phase):
            print(phase.value, detail, flush=True)
            admitted = before.admitted or phase is Phase.SERVING
            stalls = before.stalls + (phase is Phase.STALLED and before.phase is not Phase.STALLED)
            self.files.save_finding(replace(before, phase=phase, detail=detail, admitted=admitted, stalls=stalls))


def phase_after(phase: Phase, health: Health) -> Phase:
    """Only proof closes a gate, and doubt is only reported. After a stall, only the probes open it again."""
    if health in (Health.STALLED, Health.HUNG):
        return Phase.STALLED
    if health is Health.WRONG:
        return Phase.FAILED
    return Phase.PROBING if phase is Phase.STALLED else phase


def suite_of(replica: Replica) -> Suite:
    """During a swap, the new release must do all that the old one did, and about as fast."""

    def held_to_the_old_release(choice: Choice) -> Choice:
        if choice.name == "speed" and replica.baseline:
            choice = replace(choice, settings={"baseline": replica.baseline, **choice.settings})
        return (
            replace(choice, mode=Mode.BLOCK)
            if choice.mode is Mode.WARN and choice.name in replica.must_pass
            else choice
        )

    suite = replica.current.suite
    return replace(suite, choices=tuple(map(held_to_the_old_release, suite.choices)))
