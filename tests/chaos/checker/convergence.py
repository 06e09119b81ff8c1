"""Checks that once a chaos run's faults have ended, every command succeeds and the fleet matches its fleet file.

That clients can reach the fleet follows from the exit statuses, which exit_status.py checks.
"""

from __future__ import annotations

from collections.abc import Iterator

from .history import Command, History, Violation

RULE = "convergence"
ENDING = ["deploy", "plan", "status"]  # `plan` is run with --exit-code, so its 0 means that nothing is left to do.


def check(history: History) -> Iterator[Violation]:
    for command in history.commands:
        if command.calm and command.status != 0 and not (command.verb == "unhold" and command.status == 2):
            yield Violation(command.end, RULE, f"{command.verb} gave {command.status} with no fault about")
    endings = [
        three[-1]
        for three in zip(history.commands, history.commands[1:], history.commands[2:], strict=False)
        if [command.verb for command in three if command.calm] == ENDING
    ]
    if not endings or endings[-1] != history.commands[-1]:
        yield Violation(max((each.end for each in history.commands), default=0), RULE, "the run was not finished")
    for status in endings:
        yield from _left_over(history, status)


def _left_over(history: History, status: Command) -> Iterator[Violation]:
    if status.holds:
        yield Violation(status.end, RULE, f"holds remain on {', '.join(status.holds)}")
    for service, wanted in status.replicas.items():
        alive = [engine for engine in history.engines_of(service) if engine.life.has(status.end)]
        if len(alive) != wanted:
            running = ", ".join(map(str, alive)) or "none"
            yield Violation(status.end, RULE, f"{service} should have {wanted} engines, and has {running}")
