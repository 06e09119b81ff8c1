"""Tracks a vLLM engine's recent inter-token latency, in short time windows ("stretches").

vLLM's own histogram sums from the engine's start, so after weeks it would hide a slowdown.
"""

from __future__ import annotations

from dataclasses import replace

from ..model.activity import Latency, Pace, Stretch

READINGS_IN_A_STRETCH = 12
STRETCHES_KEPT = 20


class PaceMeter:
    """Turns periodic readings of vLLM's cumulative inter-token histogram into sums for each time window."""

    def __init__(self, invocation: str, watch_interval: float) -> None:
        self._pace, self._seconds = Pace(invocation), READINGS_IN_A_STRETCH * watch_interval
        self._begun: Stretch | None = None  # the stretch that is going on, with the sums at its beginning

    def note(self, now: float, sums: Latency) -> Pace | None:
        """Take in a reading, and return the recent windows if they have changed."""
        begun, number = self._begun, int(now // self._seconds)
        if not sums.count or (begun and begun.number == number):
            return None
        self._begun, before = Stretch(number, sums), self._pace
        stretches = [each for each in before.stretches if 0 < number - each.number <= STRETCHES_KEPT]
        if begun and (tokens := sums.count - begun.each_token.count) > 0:
            stretches.append(Stretch(begun.number, Latency(sums.seconds - begun.each_token.seconds, tokens)))
        self._pace = replace(before, stretches=tuple(stretches))
        return None if self._pace == before else self._pace
