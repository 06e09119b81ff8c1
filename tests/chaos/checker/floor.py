"""Checks that in a chaos run gaudi-fleet keeps each service's minimum capacity.

It must never take a serving replica out if that leaves more than `max_unavailable` out, or none serving.
"""

from __future__ import annotations

from collections.abc import Iterator

from . import effects, holds
from .history import PULSE_GAP, Engine, History, Span, Violation

RULE = "capacity floor"


def check(history: History) -> Iterator[Violation]:
    yield from _stops(history)
    yield from _holds(history)


def _stops(history: History) -> Iterator[Violation]:
    for engine in history.engines:
        if not history.answers[engine] or engine.end > history.commands[-1].end - PULSE_GAP:
            continue
        drain = Span(history.answers[engine][-1].sent, engine.life.end)
        if _may_be_out_anyway(history, engine, drain):
            continue
        left = _serving(history, engine.service, Span(effects.last_look(history, drain.start), engine.end), [engine])
        wanted = history.fewest_wanted(engine.service, engine.end) - holds.most_held(history, engine.service, drain)
        floor = max(1, wanted - history.setting.max_unavailable)
        if len({each.slot for each in left}) < floor and not any(_replaces(each, engine, drain) for each in left):
            others = ", ".join(map(str, left)) or "none"
            yield Violation(engine.end, RULE, f"{engine} was stopped; the floor is {floor}, and it left {others}")


def _holds(history: History) -> Iterator[Violation]:
    """`max_unavailable` does not limit holds, but a hold must leave a replica that serves."""
    for command in history.commands:
        if command.verb != "hold" or command.status != 0:
            continue
        hold = holds.Hold(command.host, command.port, command.span)
        for service in history.setting.models:
            held = [engine for engine in history.engines_of(service) if hold.covers(engine)]
            busy = [engine for engine in held if any(command.span.has(each.at) for each in engine.traffic)]
            taken = [engine for engine in busy if not _may_be_faulty(history, engine, command.span)]
            if taken and not _serving(history, service, command.span, held):
                yield Violation(command.end, RULE, f"a hold took out {taken[0]}, the last that served")


def _serving(history: History, service: str, decision: Span, leaving: list[Engine]) -> list[Engine]:
    """Return the other engines that the fleet may count as serving, for a decision that it took within this span."""

    def counts(engine: Engine) -> bool:
        # We must foresee our own stops, but not an end that a fault brings.
        by_fault = _may_be_faulty(history, engine, Span(engine.end, engine.life.end))
        held = any(
            hold.covers(engine) and hold.span.has(decision.start) and hold.span.has(decision.end) for hold in certain
        )
        return (
            any(not arrival.wrong and arrival.at <= decision.end for arrival in engine.arrivals)
            and (engine.life.end > decision.start if by_fault else engine.end > decision.end)
            and not held
            and not effects.is_known_to_be_out(history, engine, decision)
        )

    certain = list(holds.certain(history))
    return [engine for engine in history.engines_of(service) if engine not in leaving and counts(engine)]


def _replaces(new: Engine, old: Engine, drain: Span) -> bool:
    """Whether an engine has just joined on the old one's host, so that the two steps together take nothing out."""
    return new.host == old.host and new.start > old.start and new.arrivals[0].at > drain.start - 10 * effects.LAG


def _may_be_faulty(history: History, engine: Engine, span: Span) -> bool:
    return any(effects.may_be_out(history, engine, balancer, span) for balancer in history.setting.balancers)


def _may_be_out_anyway(history: History, engine: Engine, span: Span) -> bool:
    return _may_be_faulty(history, engine, span) or holds.may_be_held(history, engine, span)
