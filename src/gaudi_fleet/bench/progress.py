"""Shows a benchmark's progress, and saves its results as they grow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from gaudi_fleet.bench import files, report
from gaudi_fleet.bench.model import Results


class ProgressReporter:
    """Shows a bar on a terminal, prints a line for each finished measurement, and keeps the output files current."""

    def __init__(self, out: str) -> None:
        self.out = out
        self._printed = 0
        console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        # The bar is seldom redrawn, because drawing delays the threads that time the streams.
        self._bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
        self._task = self._bar.add_task("", total=1.001)  # Rich stops the clock at the total, so it is above 1.

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        with self._bar if self._bar.console.is_terminal else contextlib.nullcontext():
            yield

    def step(self, what: str, share_done: float) -> None:
        self._bar.update(self._task, description=what, completed=share_done)

    def save(self, results: Results) -> None:
        if results.rows or results.limit:
            files.write(self.out, results)
        warm = [row for row in results.rows if row.warm]
        for row in warm[self._printed :]:
            self._bar.console.print(report.brief(row))
        self._printed = len(warm)
