"""Runs an engine's probes (test requests with known answers) in stages, and collects their results.

`health` runs first, then the independent probes in parallel, then each probe that needs the engine to itself.
"""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ..model.probes import Choice, Mode, Reading, Result, Suite, Verdict
from .builtin import probe_for
from .failures import Inconclusive, InvalidReply, MinorFailure, ProbeFailure, failure_of
from .http import Transport
from .liveness import LivenessCheck, blame, may_be_dead
from .probe import DriftBaseline, ProbeClient, Scheduling
from .retries import in_parallel, with_second_run

CANCEL_POLL_SECONDS = 0.1

T = TypeVar("T")


@dataclass(frozen=True)
class _Attempt:
    choice: Choice
    result: Result
    failure: ProbeFailure | None = None


def run(
    url: str,
    suite: Suite,
    *,
    api_key: str | None = None,
    live: bool = False,
    report: Callable[[Result], None] | None = None,
    cancelled: Callable[[], bool] | None = None,
    progress: Callable[[str], None] | None = None,
    baseline: DriftBaseline | None = None,
) -> tuple[Result, ...]:
    """Run the suite, and return one result for each probe that is on, in order. A server's failure never raises.

    `live` skips the probes that can crash an engine which lacks a fix. `report` gets each result when its stage has
    ended, and `cancelled` is polled, both on the caller's thread. A probe that was cancelled or never started is
    inconclusive. If the engine dies or hangs, the result of the probe that was running blocks, whatever its mode.

    `progress` gets a line for people before each stage, with the probes that are about to run. `baseline` is what
    the drift probe compares with.
    """
    transport = Transport(url, api_key)
    choices = [c for c in suite.choices if c.mode is not Mode.OFF and not (live and probe_for(c.name).may_crash_engine)]
    liveness = LivenessCheck(transport, suite)
    client = ProbeClient(transport, suite.subject, {}, live, baseline or DriftBaseline())
    results: dict[str, Result] = {}
    skip_reason = ""

    def run_stage(stage: Sequence[Choice]) -> tuple[list[Result], str]:
        attempts = in_parallel(lambda choice: _attempt(client, choice), stage)
        concluded = _conclude(attempts, liveness)
        return _skip(stage, "cancelled") if transport.aborted.is_set() else concluded

    try:
        for stage in _stages(choices):
            if skip_reason:
                found, _ = _skip(stage, skip_reason)
            else:
                if progress:
                    progress(f"{len(results)} of {len(choices)} done, running {', '.join(c.name for c in stage)}")
                found, skip_reason = run_cancellable(functools.partial(run_stage, stage), transport, cancelled)
            for result in found:
                results[result.probe] = result
                if report:
                    report(result)
    finally:
        transport.abort()
    return tuple(results[choice.name] for choice in choices)


def _stages(choices: Sequence[Choice]) -> Iterator[list[Choice]]:
    """Group the probes into stages. The probes of one stage run at the same time."""
    for turn in Scheduling:
        members = [choice for choice in choices if probe_for(choice.name).scheduling is turn]
        yield from filter(None, [[choice] for choice in members] if turn is Scheduling.ALONE else [members])


def run_cancellable(work: Callable[[], T], transport: Transport, cancelled: Callable[[], bool] | None) -> T:
    """Do the work on another thread, and end its requests once the caller has cancelled."""
    outcome: list[T] = []
    worker = threading.Thread(target=lambda: outcome.append(work()), daemon=True)
    worker.start()
    while worker.is_alive():
        if cancelled and cancelled():
            transport.abort()
        worker.join(CANCEL_POLL_SECONDS)
    return outcome[0]


def _attempt(client: ProbeClient, choice: Choice) -> _Attempt:
    """Run one probe, and turn its return value or its exception into a result."""
    probe, started = probe_for(choice.name), time.monotonic()
    settings = probe.with_defaults(choice.settings, client.subject)
    check = functools.partial(probe.check, replace(client, settings=settings))
    try:
        measured = with_second_run(check) if choice.mode is Mode.BLOCK and probe.second_run else check()
    except Exception as error:
        failure = failure_of(error)
        minor = isinstance(failure, MinorFailure)
        verdict = Verdict.INCONCLUSIVE if isinstance(failure, Inconclusive) else Verdict.FAIL
        evidence = (failure.wanted, failure.got, _since(started), failure.request, failure.suspect)
        result = Result(choice.name, Mode.WARN if minor else choice.mode, verdict, *evidence, minor=minor)
        return _Attempt(choice, result, failure)
    read, took = measured if isinstance(measured, Reading) else Reading(measured), _since(started)
    result = Result(choice.name, choice.mode, Verdict.PASS, probe.limit, read.text, took, figure=read.figure)
    return _Attempt(choice, result)


def _conclude(attempts: Sequence[_Attempt], liveness: LivenessCheck) -> tuple[list[Result], str]:
    """Check that the engine survived a stage. Return the results, and any reason to skip the later stages."""
    results, first = [attempt.result for attempt in attempts], attempts[0]
    if probe_for(first.choice.name).scheduling is Scheduling.FIRST and isinstance(first.failure, InvalidReply):
        mode = Mode.BLOCK if may_be_dead(first.failure) else first.result.mode
        return [replace(first.result, mode=mode)], f"{first.choice.name} got no valid reply"
    if (loss := liveness.run()) is None:
        return results, ""
    culprits = [attempt for attempt in attempts if may_be_dead(attempt.failure)] or attempts
    names = [culprit.choice.name for culprit in culprits]
    blamed = blame(culprits[0].result, loss, names)
    skip_reason = f"the engine was lost in {' or '.join(names)}"
    return [blamed if result.probe == blamed.probe else result for result in results], skip_reason


def _skip(stage: Sequence[Choice], reason: str) -> tuple[list[Result], str]:
    """Return inconclusive results for a stage that was cancelled or never started, and the reason, like `_conclude`."""
    got = f"no verdict: {reason}"
    return [Result(c.name, c.mode, Verdict.INCONCLUSIVE, probe_for(c.name).limit, got, 0.0) for c in stage], reason


def _since(started: float) -> float:
    return round(time.monotonic() - started, 3)
