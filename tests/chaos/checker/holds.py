"""Works out from a chaos run's commands which replicas were held (cordoned off from traffic and deploys), and when."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from . import effects
from .history import EVERYBODY, Command, Engine, History, Span


class Hold(NamedTuple):
    host: str
    port: int  # 0 for the whole host.
    span: Span

    def covers(self, engine: Engine) -> bool:
        return self.host == engine.host and self.port in (0, engine.port)


def certain(history: History) -> Iterator[Hold]:
    """Yield each hold that succeeded, until somebody tries to end it."""
    for hold in history.commands:
        if hold.verb == "hold" and hold.status == 0:
            end = min((unhold.start for unhold in _unholds(history, hold)), default=math.inf)
            yield Hold(hold.host, hold.port, Span(hold.end, end))


def possible(history: History, by_heal: bool = True) -> Iterator[Hold]:
    """Yield each hold that may have been made, until it has surely ended. `heal` may hold only a host that is lost."""
    for command in history.commands:
        if command.verb == "hold":
            ended = (unhold.end for unhold in _unholds(history, command) if unhold.status == 0)
            end = min([*ended, _first_unlisted(history, command.host, command.end)])
            yield Hold(command.host, command.port, Span(command.start, end))
        elif command.verb == "heal" and by_heal:
            for host in _lost_hosts(history, Span(command.start - effects.gate_expiry(history), command.end)):
                yield Hold(host, 0, Span(command.start, _first_unlisted(history, host, command.end)))


def may_be_held(history: History, engine: Engine, span: Span) -> bool:
    return any(hold.covers(engine) and hold.span.overlaps(span) for hold in possible(history))


def most_held(history: History, service: str, span: Span, by_heal: bool = True) -> int:
    """Return how many of a service's replicas may be held during this span.

    One that was down when the hold came counts too, if it ran within a start's time before.
    """
    start_timeout = history.setting.timers["start_timeout"]
    return len(
        {
            engine.slot
            for hold in possible(history, by_heal)
            for engine in history.engines_of(service)
            if hold.span.overlaps(span)
            and hold.covers(engine)
            and engine.life.overlaps(Span(hold.span.start - start_timeout, span.end))
        }
    )


def _unholds(history: History, hold: Command) -> list[Command]:
    later = (each for each in history.commands if each.verb == "unhold" and each.start > hold.start)
    return [each for each in later if (each.host, each.port) == (hold.host, hold.port)]


def _first_unlisted(history: History, host: str, after: float) -> float:
    """Return when a `status` that found nothing wrong first listed no hold on this host."""
    fine = (each for each in history.commands if each.verb == "status" and each.status == 0 and each.start >= after)
    return next((each.end for each in fine if host not in each.holds), math.inf)


def _lost_hosts(history: History, span: Span) -> set[str]:
    lost = (fault for fault in history.faults if fault.kind in ("reboot", "power-cut") or fault.peer == EVERYBODY)
    return {fault.host for fault in lost if fault.span.overlaps(span)}
