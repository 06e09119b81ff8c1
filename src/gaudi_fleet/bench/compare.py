"""Compares two benchmark runs, and decides whether each difference is larger than the measurement's noise."""

from __future__ import annotations

import enum
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from gaudi_fleet.bench.model import Results, Row
from gaudi_fleet.bench.summary import COMPARED

# The noise has a floor, because the rounds of one run are minutes apart and agree better than two runs would.
MIN_NOISE = 0.03
# Student's t for 95%, two-sided, by degrees of freedom.
STUDENT = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 10: 2.23, 15: 2.13, 30: 2.04}


class ComparisonVerdict(enum.Enum):
    BETTER = "better"
    WORSE = "worse"
    NOISE = "within noise"
    UNKNOWN = "noise unknown"
    CLIENT = "client-limited"


@dataclass(frozen=True)
class Difference:
    """How one measure changed at one context length and concurrency."""

    context: int
    concurrency: int
    measure: str
    before: float
    after: float
    change: float  # as a share of `before`
    noise: float | None  # as a share of `before` too
    verdict: ComparisonVerdict


@dataclass(frozen=True)
class Comparison:
    before: str
    after: str
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]


def runs(before: Results, after: Results) -> Comparison:
    """Compare the figures after warm-up, at each context length and concurrency that both runs measured."""
    old, new = ({(row.context, row.concurrency): row for row in each.rows if row.warm} for each in (before, after))
    shapes = sorted(old.keys() & new.keys())
    differences = tuple(
        difference(new[shape], measure, old[shape].by_round[measure], old[shape].client_limited)
        for shape in shapes
        for measure in COMPARED
        if old[shape].by_round.get(measure) and new[shape].by_round.get(measure)
    )
    settings = {
        "model": (before.target.model, after.target.model),
        "--output-tokens": (before.settings.output_tokens, after.settings.output_tokens),
        "--shared-prefix": (f"{before.settings.shared_prefix:.0%}", f"{after.settings.shared_prefix:.0%}"),
        "failed requests": tuple(sum(rows[shape].errors for shape in shapes) for rows in (old, new)),
    }
    notes = [
        f"the runs differ in {name}: {first}, then {last}" for name, (first, last) in settings.items() if first != last
    ]
    if unmatched := len(old.keys() ^ new.keys()):
        notes.append(f"shapes that only one run has are left out: {unmatched}")
    return Comparison(title(before), title(after), differences, tuple(notes))


def difference(row: Row, measure: str, earlier: Sequence[float], client_limited: bool = False) -> Difference:
    """Compare a row's rounds with earlier values of the same measure."""
    later = row.by_round[measure]
    before, after = statistics.fmean(earlier), statistics.fmean(later)
    change, width = after / before - 1, margin(earlier, later)
    noise = None if width is None else max(width / before, MIN_NOISE)
    if client_limited or row.client_limited:
        verdict = ComparisonVerdict.CLIENT
    elif abs(change) <= (noise or MIN_NOISE):
        verdict = ComparisonVerdict.NOISE
    elif noise is None:
        verdict = ComparisonVerdict.UNKNOWN
    else:
        verdict = ComparisonVerdict.BETTER if (change < 0) == measure.startswith("ttft") else ComparisonVerdict.WORSE
    return Difference(row.context, row.concurrency, measure, before, after, change, noise, verdict)


def margin(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Return the 95% margin for the difference of two means (Student's t-test), or None with one value on each side.

    The variance is pooled, so a single measurement, such as a published one, is taken to be as noisy as the other side.
    """
    freedom = len(first) + len(second) - 2
    if not freedom:
        return None
    variance = sum(statistics.pvariance(each) * len(each) for each in (first, second)) / freedom
    factor = STUDENT[max(known for known in STUDENT if known <= freedom)]
    return factor * math.sqrt(variance * (1 / len(first) + 1 / len(second)))


def title(results: Results) -> str:
    target = results.target
    return f"{target.model} at {target.name}" + (f", {target.image} ({target.release})" if target.release else "")
