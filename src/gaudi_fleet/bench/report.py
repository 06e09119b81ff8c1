"""Formats a benchmark's results, and comparisons of two runs, as tables and sentences."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.text import count
from gaudi_fleet.bench.compare import Comparison
from gaudi_fleet.bench.model import ContextSummary, Results, Row, Settings

Table = tuple[list[str], list[list[str]]]

FIGURES = {
    "ttft_p50": "TTFT-P50",
    "ttft_p95": "P95",
    "ttft_p99": "P99",
    "prefill_stream": "PREFILL/STREAM",
    "prefill_replica": "/REPLICA",
    "decode_stream": "DECODE/STREAM",
    "decode_replica": "/REPLICA",
    "throughput": "THROUGHPUT",
    "cached_tokens": "CACHED",
}


def number(value: float | None) -> str:
    """Format a figure with about three significant digits."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 99.95 or not value else f"{value:#.3g}" if value >= 0.1 else f"{value:.3f}"


def table(results: Results, *, warm: bool) -> Table:
    figures = {**FIGURES, **({"tokens_per_dollar": "TOKENS/$"} if results.settings.price else {})}
    rows = [
        [f"{row.context:,}", _streams(row), *(number(getattr(row, name)) for name in figures), str(row.errors)]
        for row in results.rows
        if row.warm is warm
    ]
    return ["CONTEXT", "STREAMS", *figures.values(), "ERRORS"], rows


def brief(row: Row) -> str:
    """Summarise a row in one line, for the progress log."""
    figures = f"{number(row.throughput)} tokens/s, first token in {number(row.ttft_p50)} s"
    return f"context {row.context:,} x {row.concurrency}: {figures}, {count(row.errors, 'error')}"


def conclusions(results: Results) -> Iterator[str]:
    """Yield the lines below the tables: findings, the context limit, errors and notes."""
    for finding in results.findings:
        yield f"context {finding.context:,}: {'; '.join(_clauses(finding, results.settings))}"
    if (limit := results.limit) and limit.refused:
        yield f"longest prompt: accepts {limit.accepted:,} tokens, and refuses {limit.refused:,} ({limit.reason})"
    elif limit or results.findings:
        longest = limit.accepted if limit else results.findings[-1].context
        declared = f"; it declares {results.target.context:,}" if results.target.context else ""
        yield f"longest prompt: accepts {longest:,} tokens, the most that was tried{declared}"
    if any(row.client_limited for row in results.rows):
        yield "* the client was the limit here: these figures may be its own, and not the server's"
    for row in results.rows:
        if row.errors:
            shape = f"context {row.context:,} x {row.concurrency}, {'warm' if row.warm else 'cold'}"
            yield f"{shape}: {row.errors} of {row.requests} failed, mostly with {row.error}"
    if any(row.output_tokens and row.output_tokens < 0.9 * results.settings.output_tokens for row in results.rows):
        yield "note: answers were shorter than asked for; the server seems not to know ignore_eos"
    if results.settings.shared_prefix and all(row.cached_tokens is None for row in results.rows):
        yield "note: the server does not report cached tokens; vLLM needs --enable-prompt-tokens-details"
    yield from (f"note: {note}" for note in results.notes)


def differences(comparison: Comparison) -> Table:
    rows = [
        [
            *(f"{each.context:,}", str(each.concurrency), each.measure, number(each.before), number(each.after)),
            *(f"{each.change:+.1%}", "-" if each.noise is None else f"{each.noise:.1%}", each.verdict.value),
        ]
        for each in comparison.differences
    ]
    return ["CONTEXT", "STREAMS", "MEASURE", "BEFORE", "AFTER", "CHANGE", "NOISE", "VERDICT"], rows


def _streams(row: Row) -> str:
    return f"{row.concurrency}{'*' if row.client_limited else ''}"


def _clauses(finding: ContextSummary, settings: Settings) -> Iterator[str]:
    peak, target = f"peak {number(finding.peak_throughput)} tokens/s", f"a p95 TTFT of {settings.latency_target:g} s"
    if finding.saturation:
        yield f"saturates at {count(finding.saturation, 'stream')} ({peak})"
    elif finding.client_limit:
        yield f"no saturation seen ({peak}), and the client was the limit at {count(finding.client_limit, 'stream')}"
    else:
        yield f"no saturation seen ({peak})"
    if finding.within_target:
        cost = f", at {number(finding.tokens_per_dollar)} tokens a dollar" if finding.tokens_per_dollar else ""
        yield f"up to {count(finding.within_target, 'stream')} within {target}{cost}"
    else:
        yield f"no concurrency is within {target}"
