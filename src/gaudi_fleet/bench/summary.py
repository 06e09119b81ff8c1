"""Computes latency percentiles and token rates from a benchmark's timed requests.

One row of figures covers all rounds (batches of simultaneous requests) at one context length and concurrency.
"""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gaudi_fleet.agent.probes.load import LoadRound, Sample
from gaudi_fleet.bench.model import Row

COMPARED = ("ttft_p50", "ttft_p95", "prefill_replica", "decode_stream", "decode_replica", "throughput")
MAX_BUSY, MAX_LAG = 0.8, 0.05  # as shares of a core, and of a round's duration
NEGLIGIBLE_LAG = 0.02  # seconds


def row_of(context: int, rounds: Sequence[LoadRound], *, warm: bool, price: float | None = None) -> Row:
    """Compute the figures over all rounds together, and keep each round's own for estimating noise."""
    row, singles = _pooled(context, rounds, warm), [_pooled(context, [each], warm) for each in rounds]
    by_round = {name: tuple(_known(getattr(single, name) for single in singles)) for name in COMPARED}
    per_dollar = round(row.throughput * 3600 / price) if price and row.throughput else None
    return replace(row, by_round=by_round, tokens_per_dollar=per_dollar)


def percentile(values: Sequence[float], percent: int) -> float | None:
    """Return a percentile, interpolated between neighbours as NumPy does, or None for no values."""
    if len(values) < 2:
        return next(iter(values), None)
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]


def client_limited(one: LoadRound) -> bool:
    """Whether the client was too busy or too late in this round for the timings to be the server's."""
    return one.busy > MAX_BUSY or one.lag > max(MAX_LAG * one.seconds, NEGLIGIBLE_LAG)


def _pooled(context: int, rounds: Sequence[LoadRound], warm: bool) -> Row:
    answered = [found for each in rounds if (found := [sample for sample in each.samples if not sample.error])]
    good = [sample for samples in answered for sample in samples]
    errors = Counter(sample.error for each in rounds for sample in each.samples if sample.error)
    waits = [sample.first - sample.sent for sample in good]

    def computed(sample: Sample) -> int:
        return (sample.prompt_tokens or context) - (sample.cached_tokens or 0)

    prefilling = sum(max(s.first for s in samples) - min(s.sent for s in samples) for samples in answered)
    decoding = sum(max(s.last for s in samples) - min(s.first for s in samples) for samples in answered)
    decodes = _known(_rate(sample.tokens - 1, sample.last - sample.first) for sample in good)
    return Row(
        context=context,
        concurrency=len(rounds[0].samples),
        warm=warm,
        requests=len(good) + errors.total(),
        errors=errors.total(),
        prompt_tokens=_mean(sample.prompt_tokens for sample in good),
        cached_tokens=_mean(sample.cached_tokens for sample in good),
        output_tokens=_mean(sample.tokens for sample in good),
        ttft_p50=_rounded(percentile(waits, 50)),
        ttft_p95=_rounded(percentile(waits, 95)),
        ttft_p99=_rounded(percentile(waits, 99)),
        prefill_stream=_rounded(percentile(_known(_rate(computed(s), s.first - s.sent) for s in good), 50)),
        prefill_replica=_rounded(_rate(sum(map(computed, good)), prefilling)),
        decode_stream=_rounded(percentile(decodes, 50)),
        decode_replica=_rounded(_rate(sum(sample.tokens - 1 for sample in good), decoding)) if decodes else None,
        throughput=_rounded(_rate(sum(sample.tokens for sample in good), sum(each.seconds for each in rounds))),
        client_limited=any(map(client_limited, rounds)),
        error=max(errors, key=errors.__getitem__, default=""),
    )


def _rate(tokens: int, seconds: float) -> float | None:
    return tokens / seconds if tokens > 0 and seconds > 0 else None


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _mean(values: Iterable[float | None]) -> float | None:
    known = _known(values)
    return round(statistics.fmean(known), 1) if known else None


def _rounded(value: float | None) -> float | None:
    """Round to five significant digits."""
    return None if value is None else float(f"{value:.5g}")
