"""Watches a serving vLLM engine for a stall or for wrong answers.

It reads the engine's counters, and now and then asks a question with a known answer. The engine is taken out of traffic
only for a confirmed stall or several wrong answers in a row. An unclear result is only reported.
"""

from __future__ import annotations

import enum
import queue
import threading
import time
from dataclasses import dataclass, replace

from ..model.probes import Suite
from ..model.timers import Timers
from ..probes import counters
from ..probes.counters import EngineCounters
from ..probes.http import Transport
from ..probes.recheck import RecheckResult, RecheckVerdict, recheck

METRICS_SECONDS = 3
WRONG_IN_A_ROW = 3
NO_READING = EngineCounters()
NOTHING_WRONG = RecheckResult(RecheckVerdict.RIGHT)


class Health(str, enum.Enum):
    """What the watchdog thinks of an engine. A stalled one loses its traffic, and a hung one is restarted."""

    FINE = "fine"
    DOUBT = "doubt"
    STALLED = "stalled"
    HUNG = "hung"
    WRONG = "wrong"


@dataclass(frozen=True)
class WatchdogVerdict:
    state: Health
    detail: str = ""


@dataclass(frozen=True)
class WatchdogState:
    """What the watchdog remembers from one check to the next."""

    asked_at: float  # When the latest question was sent or, once it has ended, when it ended.
    reading: EngineCounters = NO_READING
    counted: EngineCounters = NO_READING  # The latest reading that had counters.
    unanswered: bool = False  # True if the question is pending, or was never answered.
    no_progress_since: float | None = None
    no_progress_for: float = 0
    outcome: RecheckResult = NOTHING_WRONG
    wrong: tuple[str, ...] = ()  # The latest wrong answers in a row.


def after_outcome(watch: WatchdogState, outcome: RecheckResult) -> WatchdogState:
    """Return the state after a question has ended."""
    if outcome.kind is RecheckVerdict.LATE:
        return replace(watch, outcome=outcome)
    if outcome.kind is RecheckVerdict.UNCLEAR:
        return replace(watch, outcome=outcome, unanswered=False)
    wrong = (*watch.wrong, outcome.detail)[-WRONG_IN_A_ROW:] if outcome.kind is RecheckVerdict.WRONG else ()
    return replace(watch, outcome=outcome, unanswered=False, wrong=wrong, no_progress_since=None, no_progress_for=0)


def after_reading(watch: WatchdogState, reading: EngineCounters, now: float) -> WatchdogState:
    """Return the state after a reading of the engine's counters."""
    watch = replace(watch, reading=reading)
    if reading.steps is None and not reading.silent:
        return watch  # This is no evidence either way.
    # vLLM counts only the steps that yield a token. Those of a long prefill show in nothing but the cache filling.
    moved = reading.steps is not None and (reading.steps, reading.cache) != (watch.counted.steps, watch.counted.cache)
    watch = replace(watch, counted=reading) if moved else watch
    # The gauges come from the engine core, so one that stops between requests leaves them at zero. The watchdog's own
    # question is then the only request known to be pending.
    if moved or not (reading.pending or watch.unanswered or (reading.silent and watch.no_progress_since is not None)):
        return replace(watch, no_progress_since=None, no_progress_for=0)
    since = now if watch.no_progress_since is None else watch.no_progress_since
    return replace(watch, no_progress_since=since, no_progress_for=now - since)


def question_is_due(watch: WatchdogState, now: float, timers: Timers) -> bool:
    """Whether to ask the engine a question now: at its interval, after a wrong answer, or if it may be stalled."""
    suspicious = watch.outcome.kind is RecheckVerdict.WRONG and len(watch.wrong) < WRONG_IN_A_ROW
    # If a gauge is merely stale, the question makes the engine step before it can be taken for stalled.
    may_be_stalled = watch.no_progress_for >= timers.stall_timeout / 2 or watch.reading.silent
    return suspicious or may_be_stalled or now - watch.asked_at >= timers.recheck_interval


def judge(watch: WatchdogState, timers: Timers) -> WatchdogVerdict:
    """Return the engine's health, from how long it has made no progress and from its latest answers."""
    if watch.no_progress_for >= timers.stall_timeout:
        state = Health.HUNG if watch.no_progress_for >= timers.stall_restart else Health.STALLED
        return WatchdogVerdict(
            state, f"no step for {watch.no_progress_for:.0f} s with {max(1, watch.reading.pending)} pending"
        )
    if len(watch.wrong) == WRONG_IN_A_ROW:
        return WatchdogVerdict(Health.WRONG, f"{WRONG_IN_A_ROW} wrong answers in a row; {watch.wrong[-1]}")
    doubt = watch.reading.problem or watch.outcome.detail
    return WatchdogVerdict(Health.DOUBT, doubt) if doubt else WatchdogVerdict(Health.FINE)


class Watchdog:
    """Polls one engine, and passes what it reads to the pure functions above."""

    def __init__(self, url: str, suite: Suite, timers: Timers, *, api_key: str | None = None) -> None:
        self._transport, self._suite, self._timers = Transport(url, api_key), suite, timers
        self._watch = WatchdogState(asked_at=time.monotonic())
        self._outcomes: queue.SimpleQueue[RecheckResult] = queue.SimpleQueue()
        self._asking = False

    @property
    def reading(self) -> EngineCounters:
        """The counters as the latest check found them."""
        return self._watch.reading

    def resume_stall(self) -> None:
        """Take over a stall that an earlier watchdog found. The engine counts as stalled until it makes progress."""
        stalled_for = self._timers.stall_timeout
        self._watch = replace(
            self._watch,
            counted=self._read(),
            unanswered=True,
            no_progress_since=time.monotonic() - stalled_for,
            no_progress_for=stalled_for,
        )

    def check(self) -> WatchdogVerdict:
        """Read the counters and return a verdict.

        This takes at most `METRICS_SECONDS` to connect and as long to read, since any question runs in the background.
        """
        watch = self._watch
        if not self._outcomes.empty():
            watch, self._asking = after_outcome(watch, self._outcomes.get()), False
            # The interval starts anew, or questions that time out in a full queue would follow each other closely.
            watch = replace(watch, asked_at=time.monotonic())
        reading, now = self._read(), time.monotonic()
        watch = after_reading(watch, reading, now)
        if not self._asking and question_is_due(watch, now, self._timers):
            watch, self._asking = replace(watch, asked_at=now, unanswered=True), True
            threading.Thread(target=self._ask, daemon=True).start()
        self._watch = watch
        return judge(watch, self._timers)

    def close(self) -> None:
        """Abort the watchdog's question if it is still in flight, so that a drain does not wait for it."""
        self._transport.abort()

    def _read(self) -> EngineCounters:
        return counters.read(self._transport, METRICS_SECONDS)

    def _ask(self) -> None:
        self._outcomes.put(recheck(self._transport, self._suite, self._timers.stall_timeout))
