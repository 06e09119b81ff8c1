"""Draws conclusions from a benchmark's results: where throughput saturates, and what meets the latency target."""

from __future__ import annotations

from collections.abc import Sequence

from gaudi_fleet.bench.model import ContextSummary, Row

NEAR_PEAK = 0.9
PLATEAU_WIDTH = 1.5  # A plateau counts only if it was measured up to this multiple of the concurrency where it starts.


def findings(rows: Sequence[Row], latency_target: float) -> tuple[ContextSummary, ...]:
    contexts = sorted({row.context for row in rows if row.warm})
    return tuple(_finding([row for row in rows if row.warm and row.context == c], latency_target) for c in contexts)


def saturation(rows: Sequence[Row]) -> int | None:
    """Return the fewest streams that come near the peak throughput, or None if no plateau was seen.

    Rows in which the client was the limit do not count, since their plateau is not the server's.
    """
    rates = {row.concurrency: row.throughput for row in rows if row.throughput and not row.client_limited}
    if not rates:
        return None
    peak = max(row.throughput or 0 for row in rows)
    knee = min((streams for streams, rate in rates.items() if rate >= NEAR_PEAK * peak), default=None)
    return knee if knee and max(rates) >= PLATEAU_WIDTH * knee else None


def meets_target(row: Row, latency_target: float) -> bool:
    """Whether every request succeeded and the p95 time to first token meets the target."""
    return not row.errors and row.ttft_p95 is not None and row.ttft_p95 <= latency_target


def is_past_saturation(rows: Sequence[Row], latency_target: float) -> bool:
    """Whether more streams than in these warm rows would only lengthen the queue."""
    knee, last = saturation(rows), rows[-1]
    return knee is not None and last.concurrency >= 4 * knee and not meets_target(last, latency_target)


def _finding(rows: Sequence[Row], latency_target: float) -> ContextSummary:
    best = max(
        (row for row in rows if meets_target(row, latency_target)), key=lambda row: row.concurrency, default=None
    )
    return ContextSummary(
        context=rows[0].context,
        saturation=saturation(rows),
        within_target=best.concurrency if best else None,
        client_limit=min((row.concurrency for row in rows if row.client_limited), default=None),
        peak_throughput=max((row.throughput for row in rows if row.throughput), default=None),
        tokens_per_dollar=best.tokens_per_dollar if best else None,
    )
