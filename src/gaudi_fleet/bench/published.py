"""Holds the Gaudi Cookbook's published speeds for its models, and compares a benchmark run with them.

They are single measurements by the authors of https://github.com/thediymaker/gaudi-cookbook. They are kept here, and
not beside each recipe (a model's serving settings), because a file there is part of what is deployed for that model.
"""

from __future__ import annotations

from dataclasses import dataclass

from gaudi_fleet.bench.compare import Comparison, difference, title
from gaudi_fleet.bench.model import Results

# These ranges of prompt lengths match the cookbook's lengths. Where it names no length, any up to 1K matches.
SHORT, UP_TO_1K = range(1, 513), range(1, 1100)
AT_1K, AT_8K, AT_32K = range(950, 1100), range(7800, 8400), range(31000, 33500)


@dataclass(frozen=True)
class Figure:
    """One published measurement, with the settings that a sweep needs to be comparable with it."""

    contexts: range
    concurrency: int
    measure: str
    values: tuple[float, ...]
    shared_prefix: float = 0
    output_tokens: int | None = None


@dataclass(frozen=True)
class Page:
    """The figures on one recipe's page of the cookbook."""

    image: str
    reproduce: str  # options of `gaudi-fleet bench`
    figures: tuple[Figure, ...]


def _series(contexts: range, measure: str, by_concurrency: dict[int, float]) -> list[Figure]:
    return [Figure(contexts, streams, measure, (value,)) for streams, value in by_concurrency.items()]


PAGES = {
    "google/gemma-4-31B-it": Page(
        "v0.26.0",
        "--context 128 --concurrency 1,4,16 --output-tokens 256",
        (
            *_series(SHORT, "decode_stream", {1: 42.9, 4: 37.4, 16: 32.9}),
            *_series(SHORT, "decode_replica", {1: 42.9, 4: 150, 16: 526}),  # the rate of a stream, times the streams
            Figure(SHORT, 16, "throughput", (626,), output_tokens=256),
        ),
    ),
    "poolside/Laguna-S-2.1": Page(
        "v0.30.0",
        "--context 1K,8K,32K --concurrency 1,2,4,8,16",
        (
            Figure(AT_1K, 1, "decode_stream", (53.2,)),
            Figure(AT_1K, 1, "ttft_p50", (0.15,)),
            *_series(UP_TO_1K, "decode_stream", {2: 56.2, 4: 44.7, 8: 36.7, 16: 23.2}),
            *_series(UP_TO_1K, "throughput", {4: 167, 8: 256, 16: 308}),  # these include the prefill
            Figure(AT_8K, 1, "ttft_p50", (1.52, 1.61)),
            Figure(AT_32K, 1, "ttft_p50", (7.79,)),
            Figure(AT_8K, 1, "ttft_p50", (0.52,), shared_prefix=7936 / 8192),
        ),
    ),
}


def compare_with(recipe: str, results: Results) -> Comparison:
    """Compare a sweep with those of the recipe's published figures for which it has a matching row."""
    page, settings, differences = PAGES[recipe], results.settings, []
    for figure in page.figures:
        rows = [
            row
            for row in results.rows
            if row.warm and row.context in figure.contexts and row.concurrency == figure.concurrency
            if row.by_round.get(figure.measure)
        ]
        alike = abs(settings.shared_prefix - figure.shared_prefix) <= 0.02
        if rows and alike and figure.output_tokens in (None, settings.output_tokens):
            differences.append(difference(max(rows, key=lambda row: row.context), figure.measure, figure.values))
    notes = ["the published figures are single measurements, whose prompts and answers are only partly described"]
    if missing := len(page.figures) - len(differences):
        notes.append(f"published figures with no matching row: {missing}; the nearest sweep is {page.reproduce}")
    if failed := sum(row.errors for row in results.rows if row.warm):
        notes.append(f"failed requests in the run: {failed}")
    source = f"{recipe} as published in the Gaudi Cookbook (four Gaudi 2 cards, {page.image})"
    differences.sort(key=lambda each: (each.context, each.concurrency))
    return Comparison(source, title(results), tuple(differences), tuple(notes))
