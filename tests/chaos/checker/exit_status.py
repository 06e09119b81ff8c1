"""Checks that each command of a chaos run ends without a traceback, and that clients confirm each exit status of 0.

For example, after a successful deploy they must reach every replica, on the right image and with the right keys.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from . import effects, holds
from .history import Command, Engine, History, Span, Violation

RULE = "true exit status"


def check(history: History) -> Iterator[Violation]:
    for command in history.commands:
        for what in _untruths(history, command):
            yield Violation(command.end, RULE, f"{command.verb} {what}")
    for hold in holds.certain(history):
        for engine in filter(hold.covers, history.engines):
            if late := [
                each for each in history.answers[engine] if hold.span.has(each.sent) and hold.span.has(each.ended)
            ]:
                yield Violation(late[0].sent, RULE, f"hold gave 0, but {engine} answered request {late[0].id}")


def _untruths(history: History, command: Command) -> Iterator[str]:
    killed = any(fault.kind == "kill-controller" and fault.span.overlaps(command.span) for fault in history.faults)
    # These three may be refused for what they name: there may be no such hold or replica, or no release to return to.
    allowed = (
        (0, 1, 2) if command.verb in ("hold", "unhold", "rollback") else (0, 1, 3) if command.verb == "plan" else (0, 1)
    )
    if "Traceback" in command.output:
        yield "showed a traceback"
    if command.status not in allowed and not killed:
        yield "did not end" if command.status is None else f"gave {command.status}"
    if command.status != 0:
        return
    if command.verb in ("deploy", "status", "heal"):
        yield from _unreached(history, command)
    if command.verb == "deploy":
        yield from _other_images(history, command)
        yield from _wrong_keys(history, command)
    for host in command.holds:
        if not any(hold.host == host and hold.span.overlaps(command.span) for hold in holds.possible(history)):
            yield f"lists a hold on {host} that has ended, or that nobody had reason to make"


def _unreached(history: History, command: Command) -> Iterator[str]:
    """Compare the replicas that clients reached through each answering balancer with those that should be there."""
    census = Span(command.end, command.checked)
    look = command.start if command.verb == "status" else effects.last_look(history, command.end)
    unseen = Span(look, command.checked)
    for service, in_file in command.replicas.items():
        asked = in_file if command.verb == "deploy" else history.fewest_wanted(service, command.end)
        # `heal` has not done its work until it has made up for what it holds.
        wanted = asked - holds.most_held(history, service, unseen, by_heal=command.verb != "heal")
        for balancer in history.setting.balancers:
            found = {
                engine.slot
                for engine in history.engines_of(service)
                if any(each.balancer == balancer and census.has(each.sent) for each in history.answers[engine])
                or _has_fresh_fault(history, engine, balancer, unseen)
            }
            if len(found) < wanted and not effects.is_lost(history, balancer, Span(command.start, command.checked)):
                yield f"gave 0, but clients reached {len(found)} of {wanted} replicas of {service} through {balancer}"


def _has_fresh_fault(history: History, engine: Engine, balancer: str, unseen: Span) -> bool:
    """Whether a fault came too late for the command to know of it."""
    fresh = ((fault, Span(fault.start, effects.noticed(history, fault))) for fault in history.faults)
    return any(
        effects.takes_out(fault, engine, balancer) and span.overlaps(unseen) and engine.life.overlaps(span)
        for fault, span in fresh
    )


def _other_images(history: History, deploy: Command) -> Iterator[str]:
    changes = (each.start for each in history.commands if each.start > deploy.end and each.verb != "status")
    quiet = Span(deploy.end, next(changes, math.inf))
    for engine in history.engines:
        answered = any(quiet.has(each.sent) and quiet.has(each.ended) for each in history.answers[engine])
        if answered and engine.image != deploy.images[engine.service]:
            yield f"gave 0 for {deploy.images[engine.service]}, but {engine} still answers"


def _wrong_keys(history: History, deploy: Command) -> Iterator[str]:
    for request in history.requests:
        if Span(deploy.end, deploy.checked).has(request.sent):
            if request.key not in deploy.keys and request.id in history.receivers:
                yield f"gave 0, but {request.balancer} takes the revoked key {request.key}"
            if request.key in deploy.keys and request.status == 401:
                yield f"gave 0, but {request.balancer} refuses the key {request.key}"
