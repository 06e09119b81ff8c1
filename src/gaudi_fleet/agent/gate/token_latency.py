"""Tracks a vLLM engine's recent inter-token latency, in short intervals.

vLLM's own histogram sums from the engine's start, so after weeks it would hide a slowdown.
"""

from __future__ import annotations

from dataclasses import replace

from ..model.activity import Latency, LatencyInterval, RecentLatency

READINGS_IN_AN_INTERVAL = 12
INTERVALS_KEPT = 20


class LatencyMeter:
    """Turns periodic readings of vLLM's cumulative inter-token histogram into sums for each time window."""

    def __init__(self, invocation: str, watch_interval: float) -> None:
        self._pace, self._seconds = RecentLatency(invocation), READINGS_IN_AN_INTERVAL * watch_interval
        self._begun: LatencyInterval | None = None  # the interval that is going on, with the sums at its beginning

    def note(self, now: float, sums: Latency) -> RecentLatency | None:
        """Take in a reading, and return the recent windows if they have changed."""
        begun, number = self._begun, int(now // self._seconds)
        if not sums.count or (begun and begun.number == number):
            return None
        self._begun, before = LatencyInterval(number, sums), self._pace
        intervals = [each for each in before.intervals if 0 < number - each.number <= INTERVALS_KEPT]
        if begun and (tokens := sums.count - begun.each_token.count) > 0:
            intervals.append(LatencyInterval(begun.number, Latency(sums.seconds - begun.each_token.seconds, tokens)))
        self._pace = replace(before, intervals=tuple(intervals))
        return None if self._pace == before else self._pace
