"""The main loop of the gate, the health-check sidecar that decides whether one vLLM engine gets traffic.

After each start of the engine it runs the probes (test requests with known answers). It then watches the engine while
it serves, and records each verdict on disk, from where the load balancers' checks are answered.
"""

from __future__ import annotations

import contextlib
import signal
import socket
import threading
import time
from dataclasses import replace

from .. import paths, probes, process
from ..errors import describe
from ..host import cards, network, usage
from ..host.replica_files import ReplicaFiles, host_receipts
from ..model.probes import Choice, Mode, Result, Suite, Verdict
from ..model.replica import EngineStart, GateState, Phase, Receipt, Replica, Scope
from .reference import ReferenceSupplier
from .scope import conditions_of, proven_probes, shortened
from .server import GateServer
from .token_latency import LatencyMeter
from .watchdog import Health, Watchdog

TICK = 0.2
MAX_RETRY_SECONDS = 3600
ROUNDS_TO_RESTART = 3  # The engine is killed once its probes have been retried this often and still fail.
SYSTEMD_SOCKET = 3  # The descriptor on which systemd passes the listening socket.


def serve(name: str) -> None:
    """Answer the balancers, while another thread monitors the engine.

    systemd owns the listening socket, so while the gate restarts, checks wait and do not fail.
    """
    files = ReplicaFiles(name)
    server = GateServer(files, socket.socket(fileno=SYSTEMD_SOCKET))
    monitor = threading.Thread(target=_monitor_each_start, args=(files,), daemon=True)
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    monitor.start()
    threading.Thread(target=usage.sum_up_forever, daemon=True).start()
    server.timeout = TICK
    while monitor.is_alive() and not stopping.is_set():
        server.handle_request()
    server.server_close()  # This waits for the answers in progress.


def _monitor_each_start(files: ReplicaFiles) -> None:
    while True:
        start = files.start()
        if start is not None and not start.waiting and start.closed is None and not files.load().is_lost:
            EngineMonitor(files, start).run()
        time.sleep(TICK)


class EngineMonitor:
    """Probes and watches one start of the engine, until that start ends."""

    def __init__(self, files: ReplicaFiles, start: EngineStart) -> None:
        self.files, self.start = files, start
        self.port = paths.engine_port(files.load().slot)
        self.url = f"http://127.0.0.1:{self.port}"
        self.failures = 0
        self.after_stall = False  # If the engine has just recovered from a stall, the next probes are short.

    def run(self) -> None:
        deadline = time.monotonic() + self.files.load().start_timeout
        while not self._has_ended() and not self._listening():
            if time.monotonic() > deadline:
                self._kill("it is not listening after the start_timeout")
            time.sleep(TICK)
        while not self._has_ended():
            try:
                self._act()
            except OSError as error:  # A failed save has erased the previous verdict, so the gate is closed.
                print(describe(error)[0], flush=True)
                self.failures += 1
                self._sleep(self.files.load().timers.probe_retry)

    def _act(self) -> None:
        match self._state().phase:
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
        comparison = ReferenceSupplier(replica, self._show_probes)
        results = probes.run(
            self.url,
            suite,
            live=scope is Scope.RECHECK,
            report=comparison.note,
            cancelled=self._was_cancelled,
            progress=self._show_probes,
            baseline=comparison.baseline(),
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
        if self.failures:  # This count is in memory, so it holds even if a full disk kept the failure from being saved.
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
        with contextlib.suppress(OSError):  # A full disk is no reason to keep a good engine out.
            self.files.keep_receipt(receipt)

    def _warnings(self, results: tuple[Result, ...], scope: Scope) -> str:
        """Return a line for each probe that did not pass. A probe that a recheck left out keeps its earlier warning."""
        admission = self.files.admission(self.start.release) if scope is Scope.RECHECK else None
        earlier = admission.results if admission and admission.invocation == self.start.invocation else ()
        on = {choice.name for choice in self.files.load().current.suite.choices if choice.mode is not Mode.OFF}
        latest = {result.probe: result for result in (*earlier, *results) if result.probe in on}
        return "\n".join(f"warning: {result}" for result in latest.values() if result.verdict is not Verdict.PASS)

    def _back_off(self) -> None:
        """Wait before probing a failed engine again, and kill it if it has failed too often."""
        if self.failures >= ROUNDS_TO_RESTART and self.files.phase()[0] is not Phase.HELD:
            self._kill(f"its probes have failed {self.failures + 1} times")  # It may hang, or have lost a rank.
        self._sleep(min(self.files.load().timers.probe_retry * 2.0 ** min(self.failures, 20), MAX_RETRY_SECONDS))
        self.failures += 1
        self._write(Phase.PROBING)

    def _watch(self) -> None:
        """Run the watchdog until the engine needs probing again, or its settings change."""
        replica, warnings = self.files.load(), self._state().detail
        meter = LatencyMeter(self.start.invocation, replica.timers.watch_interval)
        with contextlib.closing(Watchdog(self.url, replica.current.suite, replica.timers)) as watchdog:
            if self._state().phase is Phase.STALLED:  # This gate has restarted, or its settings have changed.
                watchdog.resume_stall()
            while self._sleep(replica.timers.watch_interval) and self.files.load() == replica:
                before, verdict = self._state(), watchdog.check()
                if self._state() != before:  # Somebody has asked for new probes meanwhile.
                    return
                if pace := meter.note(time.time(), watchdog.reading.each_token):
                    self.files.keep_pace(pace)
                if verdict.state is Health.HUNG:
                    self._kill(verdict.detail)
                phase = phase_after(before.phase, verdict.state)
                self.after_stall = (before.phase, phase) == (Phase.STALLED, Phase.PROBING)
                # This stored failure makes the next probe run a full one, even after a restart.
                if phase is Phase.FAILED:
                    wrong = Result("watchdog", Mode.BLOCK, Verdict.FAIL, "right answers", verdict.detail, 0.0)
                    self._keep_receipt((wrong,), Scope.RECHECK)
                self._write(phase, warnings if verdict.state is Health.FINE else verdict.detail)
                if phase in (Phase.FAILED, Phase.PROBING):
                    return

    def _kill(self, why: str) -> None:
        """Kill the engine, so that systemd starts it again."""
        print(f"killing the engine: {why}", flush=True)
        with contextlib.suppress(OSError):
            self.files.save_gate_state(replace(self._state(), killed=why))
        process.attempt("docker", "kill", paths.container(self.files.name))

    def _sleep(self, seconds: float) -> bool:
        """Sleep, but return False at once if the start ends or somebody asks for new probes."""
        phase, deadline = self._state().phase, time.monotonic() + seconds
        while not self._has_ended() and self._state().phase is phase:
            if time.monotonic() >= deadline:
                return True
            time.sleep(min(TICK * 2, seconds))
        return False

    def _listening(self) -> bool:
        return network.accepts_connections(self.port)

    def _has_ended(self) -> bool:
        now = self.files.start()
        return now is None or now.invocation != self.start.invocation or now.closed is not None

    def _was_cancelled(self) -> bool:
        """Whether somebody has stopped this start, or another start has replaced it. A crash does not count."""
        now = self.files.start()
        return now is None or now.invocation != self.start.invocation or now.asked

    def _too_late_for(self, phase: Phase) -> bool:
        """Whether a verdict should be dropped.

        An engine that has died cannot pass, but the probe that killed it is still recorded.
        """
        return self._was_cancelled() if phase is Phase.FAILED else self._has_ended()

    def _state(self) -> GateState:
        return self.files.gate_state_of(self.start)

    def _write(self, phase: Phase, detail: str = "") -> None:
        before = self._state()
        if (phase, detail) != (before.phase, before.detail) and not self._too_late_for(phase):
            print(phase.value, detail, flush=True)
            admitted = before.admitted or phase is Phase.SERVING
            stalls = before.stalls + (phase is Phase.STALLED and before.phase is not Phase.STALLED)
            self.files.save_gate_state(replace(before, phase=phase, detail=detail, admitted=admitted, stalls=stalls))


def phase_after(phase: Phase, health: Health) -> Phase:
    """Return the phase that follows from the watchdog's verdict.

    A stall or wrong answers close the gate, and an unclear result does not. After a stall, only the probes reopen it.
    """
    if health in (Health.STALLED, Health.HUNG):
        return Phase.STALLED
    if health is Health.WRONG:
        return Phase.FAILED
    return Phase.PROBING if phase is Phase.STALLED else phase


def suite_of(replica: Replica) -> Suite:
    """Return the probes to run.

    During a swap, the new release must pass all that the old one did, and be about as fast.
    """

    def as_strict_as_before(choice: Choice) -> Choice:
        if choice.name == "speed" and replica.baseline:
            choice = replace(choice, settings={"baseline": replica.baseline, **choice.settings})
        return (
            replace(choice, mode=Mode.BLOCK)
            if choice.mode is Mode.WARN and choice.name in replica.must_pass
            else choice
        )

    suite = replica.current.suite
    return replace(suite, choices=tuple(map(as_strict_as_before, suite.choices)))
