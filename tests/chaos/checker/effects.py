"""Defines what harm each injected fault may do, to what, and for how long. The checker blames the rest on gaudi-fleet.

The limits follow from the fleet's timers, as the manual describes them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from .history import CLIENTS, CONTROLLER, EVERYBODY, Engine, Fault, History, Request, Span

LAG = 1.0  # For a packet or a signal to arrive on a busy machine.
METRICS_TIMEOUT = 3.0  # The watchdog's wait for an engine that does not answer at all.

KILL = {"crash-engine", "power-cut"}  # These end an engine at once, with its requests.
END = {*KILL, "reboot"}  # A clean reboot must drain it first.
SILENCE = {"hang-engine", "stall-engine"}  # With these it lives, and answers nothing.
CLOSE = {*SILENCE, "hang-gate", "wrong-answers"}  # After these it must lose its traffic.
RESTART_BALANCER = {"crash-balancer", "reboot", "power-cut"}
SPOIL = {"full-disk", "read-only-disk", "damage"}  # These can keep whatever has stopped from starting again.


def gate_expiry(history: History) -> float:
    """Return the longest that a balancer may trust a gate that has gone silent."""
    timers = history.setting.timers
    return 2 * (timers["check_interval"] + timers["check_timeout"]) + 1


def noticed(history: History, fault: Fault) -> float:
    """Return the time by which the fleet must know of a fault."""
    timers = history.setting.timers
    if fault.kind in SILENCE:
        return fault.planted + timers["stall_timeout"] + 2 * (METRICS_TIMEOUT + timers["watch_interval"]) + 2 * LAG
    if fault.kind == "wrong-answers":
        return fault.planted + timers["recheck_interval"] + 4 * timers["watch_interval"] + gate_expiry(history)
    return fault.planted + (LAG if fault.kind in KILL else gate_expiry(history))


def last_look(history: History, moment: float) -> float:
    """Return how old the reading may be on which a controller acts at this moment.

    Reading the fleet takes up to `ssh_timeout`, and a controller cannot know that it has been frozen since.
    """
    look = history.setting.timers["ssh_timeout"] + LAG
    frozen = [f for f in history.faults if f.kind == "hang-controller" and f.span.overlaps(Span(moment - look, moment))]
    return min([moment, *(fault.start for fault in frozen)]) - look


def lasts(history: History, fault: Fault) -> Span:
    """Return the time for which a fault is there. A damaged file stays so until a deploy has succeeded."""
    if fault.kind != "damage":
        return fault.span
    mended = (c.end for c in history.commands if c.verb == "deploy" and c.status == 0 and c.start > fault.start)
    return Span(fault.start, next(mended, math.inf))


def with_recovery(history: History, fault: Fault) -> Span:
    """Return the time for which a fault is there, and then as long as a replica may take to start."""
    return Span(fault.start, lasts(history, fault).end + history.setting.timers["start_timeout"])


def is_on(fault: Fault, engine: Engine) -> bool:
    if fault.kind in {*END, "hang-engine"} and engine.start > fault.planted:
        return False  # These hit a process, and not its successor.
    return fault.host == engine.host and fault.service in ("", engine.service) and fault.port in (0, engine.port)


def separates(fault: Fault, one: str, other: str) -> bool:
    ends = {fault.host, fault.peer}
    return fault.kind == "partition" and ends in ({one, other}, {one, EVERYBODY}, {other, EVERYBODY})


def takes_out(fault: Fault, engine: Engine, balancer: str) -> bool:
    """Whether a fault may take an engine out of a balancer's service.

    A damaged file may do so only if it is that replica's own. A full disk may not.
    """
    if fault.kind == "damage":
        return bool(fault.service) and is_on(fault, engine)
    return separates(fault, balancer, engine.host) or (fault.kind in END | CLOSE and is_on(fault, engine))


def may_be_out(history: History, engine: Engine, balancer: str, span: Span) -> bool:
    """Whether a fault may keep an engine out during this span. That ends once the engine is seen to be back."""
    for fault in history.faults:
        if takes_out(fault, engine, balancer) and with_recovery(history, fault).overlaps(span):
            since = Span(max(lasts(history, fault).end + 3 * LAG, fault.planted), span.start)
            if not any(r.balancer == balancer and since.has(r.sent) for r in history.answers[engine]):
                return True
    return False


def is_known_to_be_out(history: History, engine: Engine, span: Span) -> bool:
    """Whether the fleet must count a living engine as out throughout this span."""
    answering = [each for each in history.setting.balancers if not is_lost(history, each, span)]
    for fault in history.faults:
        unreachable = any(separates(fault, party, engine.host) for party in (CONTROLLER, *answering))
        is_out = unreachable or (fault.kind in CLOSE and is_on(fault, engine))
        if is_out and noticed(history, fault) <= span.start and span.end <= _sure_until(history, fault, engine):
            return True
    return False


def _sure_until(history: History, fault: Fault, engine: Engine) -> float:
    """Return until when a fault is surely there. A reboot ends a partition early, and a new gate is not hung."""
    if fault.kind == "hang-gate" and engine.start > fault.start:
        return fault.start
    restarts = (each for each in history.faults if each.kind in {"reboot", "power-cut", "crash-gate"})
    return min([fault.end, *(each.start for each in restarts if each.host == fault.host and each.end > fault.start)])


def outages(history: History, balancer: str, rejoining: bool = True) -> Iterator[Span]:
    """Yield the spans in which a fault may keep a balancer from serving its clients.

    With `rejoining`, each goes on until the balancer has heard from the gates again.
    """
    after = gate_expiry(history) if rejoining else 0
    own = [fault for fault in history.faults if fault.host == balancer]
    for fault in own:
        if fault.kind in {*RESTART_BALANCER, "hang-balancer"} or separates(fault, balancer, CLIENTS):
            span = Span(fault.start, fault.end + after)
            yield span
            for spoilt in (lasts(history, each) for each in own if each.kind in SPOIL):
                if fault.kind in RESTART_BALANCER and spoilt.overlaps(span):
                    yield Span(span.start, spoilt.end + after)


def is_lost(history: History, balancer: str, span: Span) -> bool:
    """Whether a balancer may not have been answering the controller, or not running, at some time in this span."""
    cut_off = [fault.span for fault in history.faults if separates(fault, balancer, CONTROLLER)]
    return any(each.overlaps(span) for each in (*cut_off, *outages(history, balancer)))


def breaks(history: History, fault: Fault, engine: Engine, request: Request) -> bool:
    """Whether a fault may break a request that its balancer sent to this engine.

    Only a silent engine may be sent more once the fault is there. In the other cases no new connection succeeds, and
    the balancer must try another replica.
    """
    if fault.kind in SILENCE and is_on(fault, engine):
        return request.span.overlaps(Span(fault.start, min(fault.end, noticed(history, fault))))
    if separates(fault, request.balancer, engine.host) or (fault.kind in KILL and is_on(fault, engine)):
        return request.span.overlaps(Span(fault.start, fault.planted + LAG))
    return False
