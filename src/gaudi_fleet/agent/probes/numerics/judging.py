"""Measures how far two engines' logprobs for the same tokens differ, and decides whether noise can explain it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...model.reference import Distance
from .corpus import LONG

# No token counts for more nats than this. In a mixture of experts, rounding can flip an expert and move one token far.
CAP = 1.0
# An engine's distance from a reference may be this many times the noise of the engine that recorded it.
# The margin grows with the square of the error in the logits, and the other two in proportion to it.
DISAGREEMENT_FACTOR, MARGIN_FACTOR, SHIFT_FACTOR = 2.5, 5.0, 2.5
# This much is allowed however low that noise was. An engine in float32 has no noise at all.
DISAGREEMENT_FLOOR, MARGIN_FLOOR, SHIFT_FLOOR = 0.03, 0.003, 0.035


@dataclass(frozen=True)
class Score:
    """An engine's logprob for one token that it is fed, and the token that it would have chosen there."""

    logprob: float
    best: int  # the token that it would have chosen
    best_logprob: float

    @property
    def margin(self) -> float:
        return _capped(self.best_logprob - self.logprob)


@dataclass(frozen=True)
class Excess:
    """A distance that noise cannot explain."""

    passages: str  # which passages were measured, for messages
    found: Distance
    limit: Distance


def distance(logprobs: Sequence[float], scores: Sequence[Score]) -> Distance:
    """Compare the logprobs recorded for some tokens with an engine's scores for them. A tie counts as agreement."""
    return pooled(
        Distance(1, float(score.margin > 0), score.margin, _capped(score.logprob - logprob))
        for logprob, score in zip(logprobs, scores, strict=True)
    )


def pooled(distances: Iterable[Distance]) -> Distance:
    """Return the mean of these distances, each weighted by its tokens."""
    parts = list(distances)
    tokens = sum(part.tokens for part in parts)
    sums = [sum(part.tokens * _figures(part)[index] for part in parts) for index in range(3)]
    return Distance(tokens, *(round(total / (tokens or 1), 6) for total in sums))


def limit_for(noise: Distance, tokens: int, tolerance: float = 1) -> Distance:
    """Return the largest distance over this many tokens that the noise explains. Fewer tokens leave more to chance."""
    rate, one_outlier = max(DISAGREEMENT_FACTOR * noise.disagreement, DISAGREEMENT_FLOOR), CAP / tokens
    return Distance(
        tokens,
        min(tolerance * (rate + 3 * math.sqrt(rate / tokens)), 1),
        tolerance * (max(MARGIN_FACTOR * noise.margin, MARGIN_FLOOR) + one_outlier),
        tolerance * (max(SHIFT_FACTOR * noise.shift, SHIFT_FLOOR) + one_outlier),
    )


def excesses(found: Mapping[str, Distance], noise: Mapping[str, Distance], tolerance: float = 1) -> Iterator[Excess]:
    """Yield the distances that exceed their limits: that of all passages together, then that of the long passage.

    Both mappings are keyed by the passage's name. Only the long passage shows damage to chunked prefill or to a sliding
    window, and the others would dilute it.
    """
    overall = pooled(noise.values())
    groups = [("all passages", pooled(found.values()), overall)]
    if LONG in found:
        # One passage may have little noise by chance, so its own noise only ever raises the limit.
        louder = map(max, _figures(overall), _figures(noise.get(LONG, overall)))
        groups.append(("the long passage", found[LONG], Distance(overall.tokens, *louder)))
    for passages, measured, its_noise in groups:
        limit = limit_for(its_noise, measured.tokens, tolerance)
        if exceeds(measured, limit):
            yield Excess(passages, measured, limit)


def exceeds(found: Distance, limit: Distance) -> bool:
    return any(figure > most for figure, most in zip(_figures(found), _figures(limit), strict=True))


def describe(found: Distance) -> str:
    return f"top-1 agreement {1 - found.disagreement:.3f}, margin {found.margin:.4f}, shift {found.shift:.3f}"


def _figures(found: Distance) -> tuple[float, float, float]:
    return found.disagreement, found.margin, found.shift


def _capped(difference: float) -> float:
    return min(abs(difference), CAP) if math.isfinite(difference) else CAP
