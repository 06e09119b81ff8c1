"""Finds the longest prompt that a server accepts, by bisection."""

from __future__ import annotations

from collections.abc import Callable

from gaudi_fleet.bench.model import Limit

PRECISION = 0.01
MAX_TOKENS = 1 << 21


def find(refusal: Callable[[int], str], accepted: int, declared: int | None) -> Limit:
    """Search upwards from a length that is known to be accepted.

    `refusal` sends a prompt of that many tokens, and returns the server's reason, or "" if it was accepted. An accepted
    prompt costs a whole prefill, so the search begins on both sides of the declared limit.
    """
    limit = Limit(accepted, None)
    guesses = [int(declared * (1 - PRECISION / 2)), declared + 1] if declared else []
    while limit.refused is None or limit.refused - limit.accepted > max(1, PRECISION * limit.refused):
        guesses = [guess for guess in guesses if limit.accepted < guess < (limit.refused or MAX_TOKENS)]
        if guesses:
            tokens = guesses[0]
        elif limit.refused:
            tokens = (limit.accepted + limit.refused) // 2
        elif limit.accepted < MAX_TOKENS:
            tokens = min(2 * limit.accepted, MAX_TOKENS)
        else:
            break
        reason = refusal(tokens)
        limit = Limit(limit.accepted, tokens, reason) if reason else Limit(tokens, limit.refused, limit.reason)
    return limit
