"""Computes the p-values that compare one replica with others: a binomial tail, and Fisher's exact test."""

from __future__ import annotations

import math


def binomial_cdf(hits: int, tries: int, chance: float) -> float:
    """Return the probability of no more than these hits, if each try has the given chance: a binomial tail."""
    if hits >= tries or chance >= 1:
        return float(hits >= tries)
    hit, miss = math.log(chance), math.log1p(-chance)
    return sum(math.exp(_log_choose(tries, n) + n * hit + (tries - n) * miss) for n in range(hits + 1))


def fisher_exact(hits: int, tries: int, other_hits: int, other_tries: int) -> float:
    """Return the probability that the first group has at least these hits, if both have the same rate.

    This is a one-sided Fisher's exact test.
    """
    total = hits + other_hits
    ways = _log_choose(tries + other_tries, total)
    return sum(
        math.exp(_log_choose(tries, n) + _log_choose(other_tries, total - n) - ways)
        for n in range(hits, min(tries, total) + 1)
    )


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
