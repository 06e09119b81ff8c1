"""Once the faults have ended, every command succeeds, and the fleet is exactly what its file asks for.

That clients can reach it follows from the exit statuses, which another rule holds to the truth.
"""

from __future__ import annotations

from collections.abc import Iterator

from .history import History, Violation

RULE = "convergence"
ENDING = ["deploy", "plan", "status"]  # `plan` is run with --exit-code, so its 0 means that nothing is left to do.


def check(history: History) -> Iterator[Violation]:
    for command in history.commands:
        if command.calm and command.status != 0 and not (command.verb == "unhold" and command.status == 2):
            yield Violation(command.end, RULE, f"{command.verb} gave {command.status} with no fault about")
    if [command.verb for command in history.commands[-3:] if command.calm] != ENDING:
        yield Violation(max((each.end for each in history.commands), default=0), RULE, "the run was not finished")
        return
    last = history.commands[-1]
    if last.holds:
        yield Violation(last.end, RULE, f"holds remain on {', '.join(last.holds)}")
    for service, wanted in last.replicas.items():
        alive = [engine for engine in history.engines_of(service) if engine.life.has(last.end)]
        if len(alive) != wanted:
            running = ", ".join(map(str, alive)) or "none"
            yield Violation(last.end, RULE, f"{service} should have {wanted} engines, and has {running}")
