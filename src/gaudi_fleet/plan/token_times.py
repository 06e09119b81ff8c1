"""Tests whether one vLLM engine's time per token is significantly longer than others' over the same intervals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gaudi_fleet.agent.model.activity import Latency
from gaudi_fleet.plan import p_values

LIKE_LOAD = 0.8  # A busier engine is slower, so it is compared only with those that made this share of its tokens.
CLEAR = 1e-3  # The p-value below which a difference counts as significant.

Intervals = Sequence[tuple[Latency, Sequence[Latency]]]  # for each interval, the engine's tokens and each other's


def is_slower(intervals: Intervals, margin: float) -> bool | None:
    """Say whether an engine clearly takes more than `margin` times as long per token as the others.

    It must do so over the whole time, and by a sign test over the intervals in which others had a similar
    load. None means that there are too few such intervals for a significant result.
    """

    def exceeds(own: Latency, others: Latency) -> bool:
        return own.seconds * others.count > margin * others.seconds * own.count

    pairs = [(own, total(each for each in others if each.count >= LIKE_LOAD * own.count)) for own, others in intervals]
    slower = [exceeds(own, others) for own, others in pairs if own.count and others.count]
    if p_values.binomial_cdf(0, len(slower), 0.5) > CLEAR:
        return None
    return exceeds(*totals(intervals)) and p_values.binomial_cdf(slower.count(False), len(slower), 0.5) <= CLEAR


def total(latencies: Iterable[Latency]) -> Latency:
    found = list(latencies)
    return Latency(sum(each.seconds for each in found), sum(each.count for each in found))


def totals(intervals: Intervals) -> tuple[Latency, Latency]:
    """Return the engine's tokens over the whole time, and those of all the others."""
    return total(own for own, _ in intervals), total(each for _, others in intervals for each in others)
