"""Checks the recorded history of a chaos run against gaudi-fleet's guarantees, and returns the violations.

It imports only the standard library and itself, so that it cannot share a mistake with the product. Each rule is a
pure function from a history to its violations.
"""

from . import convergence, exit_status, failed_requests, floor, probed_first
from .history import History, Violation

RULES = (probed_first, failed_requests, floor, exit_status, convergence)


def judge(history: History) -> list[Violation]:
    return sorted(violation for rule in RULES for violation in rule.check(history))
