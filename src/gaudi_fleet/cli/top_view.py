"""Lays out the report of `gaudi-fleet top`, as plain rows or as a screen."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import Group
from rich.table import Table
from rich.text import Text

from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.text import duration
from gaudi_fleet.report.top import Figures, FleetTop

NAMES = ("NAME", "HOST", "STATE")
HEADING = (*NAMES, "RUN", "WAIT", "TOK/S", "TTFT", "KV", "GIB", "TEMP")
STYLES = {Phase.SERVING: "", Phase.HELD: "dim", Phase.FAILED: "red", Phase.STALLED: "red", Phase.UNREACHABLE: "red"}


def screen(report: FleetTop) -> Group:
    """Build the live screen. Notes come first, so that they show even if the table is taller than the terminal."""
    table = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0), header_style="dim")
    for heading in HEADING:
        table.add_column(heading, justify="left" if heading in NAMES else "right", no_wrap=True)
    for cells, style in rows(report):
        table.add_row(*map(Text, cells), style=style)
    title = Text.assemble((report.fleet, "bold"), (f"  watched for {duration(report.seconds)}; Ctrl-C ends", "dim"))
    return Group(title, *(Text(line, style) for line, style in notes(report)), Text(), table)


def rows(report: FleetTop) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the cells and the style of each service's row, and of its replicas' below it."""
    for service in report.services:
        yield (service.name, "-", f"{service.serving}/{len(service.replicas)}", *_cells(service.figures)), "bold"
        for replica in service.replicas:
            cells = f"  {replica.name}", replica.host, replica.phase.value, *_cells(replica.figures)
            yield cells, STYLES.get(replica.phase, "yellow")


def notes(report: FleetTop) -> Iterator[tuple[str, str]]:
    """Yield the text and the style of each piece of advice, and of each problem."""
    if not report.services:
        yield "No replica was found.", ""
    for service in report.services:
        if (advice := service.advice) and advice.replicas > service.serving:
            yield f"{service.name} needs more replicas, about {advice.replicas}: {advice.why}", "yellow"
        elif advice:
            fewer = f"could do with fewer replicas, as few as {advice.replicas}"
            yield f"{service.name} {fewer}: {advice.why} in {duration(report.seconds)}", "cyan"
    yield from ((str(problem), "red") for problem in report.problems)


def _cells(figures: Figures) -> tuple[str, ...]:
    def shown(number: float | None, form: str) -> str:
        return "-" if number is None else form.format(number)

    first, used, total = figures.first_token_seconds, figures.memory_used_mib, figures.memory_total_mib
    return (
        shown(figures.running, "{}"),
        shown(figures.waiting, "{}"),
        shown(figures.output_tokens_per_second, "{:.0f}"),
        "-" if first is None else f"{first:.1f}s" if first >= 1 else f"{first * 1000:.0f}ms",
        shown(figures.kv_cache, "{:.0%}"),
        "-" if used is None or total is None else f"{used / 1024:.0f}/{total / 1024:.0f}",
        shown(figures.temperature_celsius, "{}C"),
    )
