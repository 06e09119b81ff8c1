"""Formats the timeline and the violations of a chaos run as text. Times are in UTC, as in the hosts' journals."""

from __future__ import annotations

import itertools
import textwrap
from datetime import datetime, timezone

from chaos.checker.history import Command, Fault, History, Violation

SHOWN = 8  # Violations of each rule. One cause may fail hundreds of requests.


def line(event: Command | Fault) -> str:
    when = f"{_clock(event.start)} {event.end - event.start:5.1f} s"
    if isinstance(event, Fault):
        return f"{when}  fault: {event}"
    return f"{when}  {' '.join(filter(None, (event.verb, event.host, str(event.port or ''))))} gave {event.status}"


def verdict(history: History, violations: list[Violation]) -> str:
    lines = []
    for rule, group in itertools.groupby(sorted(violations, key=lambda each: each.rule), lambda each: each.rule):
        found = [f"{_clock(each.at)} {rule}: {each.what}" for each in group]
        lines += found[:SHOWN] + [f"... and {len(found) - SHOWN} more"] * (len(found) > SHOWN)
    failed = sum(bool(request.error) and request.status != 401 for request in history.requests)
    counts = f"{len(history.faults)} faults, {len(history.commands)} commands, {len(history.requests)} requests"
    return "\n".join([*lines, f"{counts} ({failed} failed): {len(violations) or 'no'} violations"])


def timeline(history: History, violations: list[Violation]) -> str:
    """Return all that happened in the order of time, with each command's output."""
    events = [(fault.start, line(fault)) for fault in history.faults]
    for command in history.commands:
        output = " ".join(command.output.split()) if command.verb == "status" else command.output  # Its JSON is long.
        events.append((command.start, f"{line(command)}\n{textwrap.indent(output, '    | ')}".rstrip()))
    moments = [(each.at, f"VIOLATION {each.rule}: {each.what}") for each in violations]
    for engine in history.engines:
        moments += [(engine.start, f"{engine} listens"), (engine.end, f"{engine} is last seen")]
        moments += [(probe.at, f"{engine} is probed") for probe in engine.probes]
        moments += [(each.at, f"{engine} gets its first request") for each in engine.traffic[:1]]
        moments += [(each.at, f"{engine} gets its last request") for each in engine.traffic[-1:]]
    events += [(at, f"{_clock(at)} {what}") for at, what in moments]
    return "".join(f"{text}\n" for _, text in sorted(events))


def _clock(moment: float) -> str:
    return datetime.fromtimestamp(moment, timezone.utc).strftime("%H:%M:%S.%f")[:-4]
