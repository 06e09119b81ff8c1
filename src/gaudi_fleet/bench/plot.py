"""Plots a benchmark's results as an SVG: three panels against concurrency, with a line for each context length.

Only the warm rows are drawn, which are those measured after warm-up.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jinja2

from gaudi_fleet.bench.compare import title
from gaudi_fleet.bench.model import Results, Row

WIDTH, HEIGHT = 300, 240  # of a panel
# Okabe and Ito's palette, which the colour-blind can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")

Scale = Callable[[float], float]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    row: Row
    saturation: bool


@dataclass(frozen=True)
class Panel:
    title: str
    ticks: list[tuple[float, str]]
    lines: dict[int, list[Point]]  # by context
    target: float | None


def draw(results: Results) -> str:
    rows = [row for row in results.rows if row.warm]
    streams = sorted({row.concurrency for row in rows}) or [1]
    across = _logarithmic(streams[0] / 1.3, streams[-1] * 1.3, WIDTH)
    knees = {(finding.context, finding.saturation) for finding in results.findings}

    def panel(name: str, measure: str, target: float | None = None) -> Panel:
        known = [(row, value) for row in rows if (value := getattr(row, measure))]
        values = [value for _, value in known] or [1]
        ticks, up = _decades([*values, target]) if target else _from_zero(max(values))
        lines: dict[int, list[Point]] = {}
        for row, value in known:
            knee = (row.context, row.concurrency) in knees
            lines.setdefault(row.context, []).append(Point(across(row.concurrency), HEIGHT - up(value), row, knee))
        labels = [(HEIGHT - up(tick), f"{tick:,.10g}") for tick in ticks]
        return Panel(name, labels, lines, HEIGHT - up(target) if target else None)

    return _template().render(
        title=title(results) + ("" if results.complete else " (unfinished)"),
        width=WIDTH,
        height=HEIGHT,
        streams=_spaced([(across(each), each) for each in streams]),
        colours=dict(zip(sorted({row.context for row in rows}), itertools.cycle(COLOURS))),
        panels=[
            panel("Throughput, output tokens/s", "throughput"),
            panel("Decode for each stream, tokens/s", "decode_stream"),
            panel("Time to first token, p95, seconds", "ttft_p95", results.settings.latency_target),
        ],
    )


def _from_zero(highest: float) -> tuple[list[float], Scale]:
    """Return the ticks and the scale of a linear axis that starts at zero."""
    power = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= highest)
    ticks = [step * index for index in range(math.floor(highest * 1.02 / step) + 2)]
    return ticks, lambda value: HEIGHT * value / ticks[-1]


def _decades(values: Sequence[float]) -> tuple[list[float], Scale]:
    """Return the ticks and the scale of a logarithmic axis that covers the values."""
    ticks = [
        10.0**power for power in range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2)
    ]
    return ticks, _logarithmic(ticks[0], ticks[-1], HEIGHT)


def _logarithmic(low: float, high: float, length: int) -> Scale:
    return lambda value: length * math.log(value / low) / math.log(high / low)


def _spaced(labels: Sequence[tuple[float, int]]) -> list[tuple[float, int]]:
    """Drop the axis labels that would overlap the previous one."""
    kept = [labels[0]]
    for label in labels[1:]:
        kept += [label] if label[0] - kept[-1][0] >= 24 else []
    return kept


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: round(value, 1) if isinstance(value, float) else value,
    )
    return environment.get_template("plot.svg.j2")
