"""Checks that a chaos run's requests fail only if an injected fault explains it, and succeed only with a valid key."""

from __future__ import annotations

from collections.abc import Iterator

from . import effects, holds
from .history import STEADY_KEY, STRANGER_KEY, Engine, History, Request, Span, Violation

RULE = "no failed request"


def check(history: History) -> Iterator[Violation]:
    for request in history.requests:
        engine = history.receivers.get(request.id)
        name = f"request {request.id} for {request.service} through {request.balancer}"
        if request.key == STRANGER_KEY and engine:
            yield Violation(request.sent, RULE, f"{name} reached {engine} with no valid key")
        elif request.key == STEADY_KEY and request.error and not _is_explained(history, request, engine):
            yield Violation(request.sent, RULE, f"{name} failed at {engine or 'no engine'}: {request.error}")
        elif not request.error and not engine:
            yield Violation(request.sent, RULE, f"{name} was answered, but no engine recorded it")


def _is_explained(history: History, request: Request, engine: Engine | None) -> bool:
    # A balancer that is rejoining may refuse a request, but may not break one that it has passed on.
    if any(outage.overlaps(request.span) for outage in effects.outages(history, request.balancer, not engine)):
        return True
    if engine:
        return any(effects.breaks(history, fault, engine, request) for fault in history.faults)
    if request.status not in (0, 502, 503, 504):
        return False
    engines = history.engines_of(request.service)
    lost_on_the_way = any(
        effects.breaks(history, fault, each, request) and each.life.overlaps(fault.span)
        for fault in history.faults
        for each in engines
    )
    return lost_on_the_way or _faults_left_no_replica(history, request, engines)


def _faults_left_no_replica(history: History, request: Request, engines: list[Engine]) -> bool:
    """Whether no replica could serve the request, and a fault had a part in that.

    The others may be out because of us. Whether we had the right to take them out is for the floor to judge.
    """
    if any(_was_in_service(history, engine, request) for engine in engines):
        return False
    start_timeout = history.setting.timers["start_timeout"]
    return any(
        effects.takes_out(fault, engine, request.balancer)
        or (fault.kind in effects.SPOIL and effects.is_on(fault, engine))
        for fault in history.faults
        if effects.with_recovery(history, fault).overlaps(request.span)
        for engine in engines
        if engine.life.overlaps(Span(fault.start - start_timeout, request.ended))
    )


def _was_in_service(history: History, engine: Engine, request: Request) -> bool:
    """Whether the balancer had used this engine before, and had no reason not to use it for this request."""
    answers = history.answers[engine]
    if not any(each.balancer == request.balancer and each.ended <= request.sent for each in answers):
        return False
    may_drain_from = max(answers[-1].sent, engine.end - history.setting.timers["drain_timeout"] - 5 * effects.LAG)
    return not (
        request.ended >= may_drain_from
        or holds.may_be_held(history, engine, request.span)
        or effects.may_be_out(history, engine, request.balancer, request.span)
    )
