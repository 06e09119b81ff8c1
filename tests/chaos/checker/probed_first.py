"""Checks that in a chaos run no vLLM engine gets a client's request before it has passed its probes (health checks).

Nor may an engine get one long after it has begun to answer wrongly.
"""

from __future__ import annotations

from collections.abc import Iterator

from . import effects
from .history import Arrival, Engine, History, Span, Violation


def check(history: History) -> Iterator[Violation]:
    for engine in history.engines:
        for arrival in engine.traffic:
            if why := _objection(history, engine, arrival):
                yield Violation(arrival.at, "probed first", f"{engine} got request {arrival.id} {why}")
                break


def _objection(history: History, engine: Engine, arrival: Arrival) -> str:
    if not any(probe.at <= arrival.at for probe in engine.probes):
        return "before its probes had ended"
    if not arrival.wrong:
        return ""
    if all(each.wrong for each in engine.arrivals if each.at <= arrival.at):
        return "although it has never answered rightly"
    faults = (fault for fault in history.faults if fault.kind == "wrong-answers" and effects.is_on(fault, engine))
    if any(Span(fault.start, effects.noticed(history, fault)).has(arrival.at) for fault in faults):
        return ""
    return "when the watchdog should have found its answers wrong"
