"""Running a suite: health first, then the independent probes at once, then those that need the engine alone."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from . import own
from .catalogue import PROBES
from .failures import Broken, Failure, Unsure, excerpt
from .model import Choice, Mode, Reading, Result, Subject, Suite, Verdict
from .probe import Probe, Trial, Turn
from .transport import Transport

CANCEL_POLL_SECONDS = 0.1


def run(
    url: str,
    suite: Suite,
    *,
    api_key: str | None = None,
    live: bool = False,
    report: Callable[[Result], None] | None = None,
    cancelled: Callable[[], bool] | None = None,
) -> tuple[Result, ...]:
    """One result for each probe that is on, in the suite's order. Whatever the server does, nothing is raised.

    `live` leaves out the probes that can kill an engine which lacks a fix. `report` gets each result as it comes, and
    `cancelled` is polled, both on the caller's thread. A probe that was cancelled or never started is inconclusive.
    """
    transport = Transport(url, api_key)
    choices = [c for c in suite.choices if c.mode is not Mode.OFF and not (live and _probe(c).fatal)]
    results: dict[str, Result] = {}
    finished: queue.SimpleQueue[tuple[Result, bool]] = queue.SimpleQueue()
    obstacle = ""

    def work(choice: Choice) -> None:
        finished.put(_attempt(transport, suite.subject, choice, live))

    try:
        for group in _groups(choices):
            for choice in group:
                if obstacle:
                    finished.put((_not_run(choice, obstacle), False))
                else:
                    threading.Thread(target=work, args=(choice,), daemon=True).start()
            while any(choice.name not in results for choice in group):
                if cancelled and cancelled():
                    transport.abort()
                    obstacle = "cancelled"
                try:
                    result, broken = finished.get(timeout=CANCEL_POLL_SECONDS)
                except queue.Empty:
                    continue
                if broken and _probe(group[0]).turn is Turn.FIRST:
                    obstacle = obstacle or f"{result.probe} got no valid reply"
                results[result.probe] = result
                if report:
                    report(result)
    finally:
        transport.abort()
    return tuple(results[choice.name] for choice in choices)


def _probe(choice: Choice) -> Probe:
    return PROBES.get(choice.name, own.PROBE)


def _groups(choices: Sequence[Choice]) -> Iterator[list[Choice]]:
    for turn in Turn:
        members = [choice for choice in choices if _probe(choice).turn is turn]
        yield from ([[choice] for choice in members] if turn is Turn.ALONE else [members])


def _attempt(transport: Transport, subject: Subject, choice: Choice, live: bool) -> tuple[Result, bool]:
    """The result, and whether it is for want of a valid reply."""
    probe, started = _probe(choice), time.monotonic()
    try:
        measured = probe.check(Trial(transport, subject, probe.with_defaults(choice.settings), live))
    except Failure as error:
        failure = error
    except Exception as error:  # probes index into replies without asking first
        got = f"a reply of another shape ({type(error).__name__}: {excerpt(error)})"
        failure = Broken("", "a reply in OpenAI's format", got, "the URL, or a server that is not vLLM")
    else:
        read, took = measured if isinstance(measured, Reading) else Reading(measured), _since(started)
        return Result(choice.name, choice.mode, Verdict.PASS, probe.limit, read.text, took, figure=read.figure), False
    if transport.aborted.is_set():
        return _not_run(choice, "cancelled"), False
    verdict = Verdict.INCONCLUSIVE if isinstance(failure, Unsure) else Verdict.FAIL
    evidence = (failure.wanted, failure.got, _since(started), failure.request, failure.suspect)
    return Result(choice.name, choice.mode, verdict, *evidence), isinstance(failure, Broken)


def _not_run(choice: Choice, reason: str) -> Result:
    return Result(choice.name, choice.mode, Verdict.INCONCLUSIVE, _probe(choice).limit, f"no verdict: {reason}", 0.0)


def _since(started: float) -> float:
    return round(time.monotonic() - started, 3)
