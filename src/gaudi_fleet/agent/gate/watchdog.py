"""Watches one start of an engine for a stall or for wrong answers. Only proof closes a gate; doubt is reported."""

from __future__ import annotations

import enum
import queue
import re
import threading
import time
from dataclasses import dataclass, replace

from ..model.probes import Suite
from ..model.timers import Timers
from ..probes.failures import InvalidReply, ReplyTimeout
from ..probes.http import Transport
from ..probes.recheck import RecheckResult, RecheckVerdict, recheck

METRICS_SECONDS = 3
WRONG_IN_A_ROW = 3
NO_COMPLAINT = RecheckResult(RecheckVerdict.RIGHT)


class Health(str, enum.Enum):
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
class EngineCounters:
    """The engine's counters, or why there are none."""

    steps: float | None = None
    pending: int = 0
    cache: float = 0  # the share of the KV cache in use
    problem: str = ""
    silent: bool = False  # the API server itself did not answer in time


@dataclass(frozen=True)
class Watch:
    """All that is remembered from one look to the next."""

    asked_at: float  # when the latest question was sent or, once it has ended, when it ended
    reading: EngineCounters = EngineCounters()
    counted: EngineCounters = EngineCounters()  # the latest that had counters
    owed: bool = False  # the question is out, or was never answered
    still_since: float | None = None
    still_for: float = 0
    outcome: RecheckResult = NO_COMPLAINT
    wrong: tuple[str, ...] = ()  # the latest wrong answers in a row


def parse_metrics(text: str) -> EngineCounters:
    def values(name: str) -> list[float]:
        found = re.findall(rf"^vllm:{name}(?:\{{.*\}})? (\d+(?:\.\d+)?(?:e[+-]?\d\d?)?)(?: |$)", text, re.MULTILINE)
        return [float(value) for value in found]

    steps = values("iteration_tokens_total_count")
    if not steps:
        return EngineCounters(
            problem="/metrics has no step counter, so a stall would go unseen; drop --disable-log-stats"
        )
    return EngineCounters(
        sum(steps), int(sum(values("num_requests_(?:running|waiting)"))), sum(values("kv_cache_usage_perc"))
    )


def after_outcome(watch: Watch, outcome: RecheckResult) -> Watch:
    if outcome.kind is RecheckVerdict.LATE:
        return replace(watch, outcome=outcome)
    if outcome.kind is RecheckVerdict.UNCLEAR:
        return replace(watch, outcome=outcome, owed=False)
    wrong = (*watch.wrong, outcome.detail)[-WRONG_IN_A_ROW:] if outcome.kind is RecheckVerdict.WRONG else ()
    return replace(watch, outcome=outcome, owed=False, wrong=wrong, still_since=None, still_for=0)


def after_reading(watch: Watch, reading: EngineCounters, now: float) -> Watch:
    watch = replace(watch, reading=reading)
    if reading.steps is None and not reading.silent:
        return watch  # no evidence either way
    # vLLM counts only the steps that yield a token. Those of a long prefill show in nothing but the cache filling.
    moved = reading.steps is not None and (reading.steps, reading.cache) != (watch.counted.steps, watch.counted.cache)
    watch = replace(watch, counted=reading) if moved else watch
    # The gauges come from the engine core, so one that stops between requests leaves them at zero. The watchdog's own
    # question is then the only request known to be pending.
    if moved or not (reading.pending or watch.owed or (reading.silent and watch.still_since is not None)):
        return replace(watch, still_since=None, still_for=0)
    since = now if watch.still_since is None else watch.still_since
    return replace(watch, still_since=since, still_for=now - since)


def question_is_due(watch: Watch, now: float, timers: Timers) -> bool:
    suspicious = watch.outcome.kind is RecheckVerdict.WRONG and len(watch.wrong) < WRONG_IN_A_ROW
    # An engine whose gauge is merely stale steps when asked, before it can be taken for stalled.
    still = watch.still_for >= timers.stall_timeout / 2 or watch.reading.silent
    return suspicious or still or now - watch.asked_at >= timers.recheck_interval


def judge(watch: Watch, timers: Timers) -> WatchdogVerdict:
    if watch.still_for >= timers.stall_timeout:
        state = Health.HUNG if watch.still_for >= timers.stall_restart else Health.STALLED
        return WatchdogVerdict(
            state, f"no step for {watch.still_for:.0f} s with {max(1, watch.reading.pending)} pending"
        )
    if len(watch.wrong) == WRONG_IN_A_ROW:
        return WatchdogVerdict(Health.WRONG, f"{WRONG_IN_A_ROW} wrong answers in a row; {watch.wrong[-1]}")
    doubt = watch.reading.problem or watch.outcome.detail
    return WatchdogVerdict(Health.DOUBT, doubt) if doubt else WatchdogVerdict(Health.FINE)


class Watchdog:
    def __init__(self, url: str, suite: Suite, timers: Timers, *, api_key: str | None = None) -> None:
        self._transport, self._suite, self._timers = Transport(url, api_key), suite, timers
        self._watch = Watch(asked_at=time.monotonic())
        self._outcomes: queue.SimpleQueue[RecheckResult] = queue.SimpleQueue()
        self._asking = False

    def resume_stall(self) -> None:
        """For an engine that an earlier watchdog found stalled: it stays so until it moves."""
        still = self._timers.stall_timeout
        self._watch = replace(
            self._watch, counted=self._read(), owed=True, still_since=time.monotonic() - still, still_for=still
        )

    def look(self) -> WatchdogVerdict:
        """Takes `METRICS_SECONDS` to connect and as long to read, at most. The question runs in the background."""
        watch = self._watch
        if not self._outcomes.empty():
            watch, self._asking = after_outcome(watch, self._outcomes.get()), False
            # The interval starts anew, or questions that time out in a full queue would follow each other closely.
            watch = replace(watch, asked_at=time.monotonic())
        reading, now = self._read(), time.monotonic()
        watch = after_reading(watch, reading, now)
        if not self._asking and question_is_due(watch, now, self._timers):
            watch, self._asking = replace(watch, asked_at=now, owed=True), True
            threading.Thread(target=self._ask, daemon=True).start()
        self._watch = watch
        return judge(watch, self._timers)

    def close(self) -> None:
        """Withdraw a question that is still out, so that a drain does not wait for it."""
        self._transport.abort()

    def _read(self) -> EngineCounters:
        try:
            return parse_metrics(self._transport.text("/metrics", None, METRICS_SECONDS))
        except InvalidReply as failure:
            return EngineCounters(problem=str(failure), silent=isinstance(failure, ReplyTimeout))

    def _ask(self) -> None:
        self._outcomes.put(recheck(self._transport, self._suite, self._timers.stall_timeout))
