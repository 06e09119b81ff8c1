"""Following a sweep: a bar on a terminal, a line for each shape, and the files kept up to date."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from gaudi_fleet.bench import files, report
from gaudi_fleet.bench.model import Results


class Follower:
    def __init__(self, out: str) -> None:
        self.out = out
        self._told = 0
        console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        # Seldom redrawn, since it takes turns with the threads that time the streams.
        self._bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
        self._task = self._bar.add_task("", total=1.001)  # at its total the clock would stop

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        with self._bar if self._bar.console.is_terminal else contextlib.nullcontext():
            yield

    def step(self, what: str, share_done: float) -> None:
        self._bar.update(self._task, description=what, completed=share_done)

    def keep(self, results: Results) -> None:
        if results.rows or results.limit:
            files.write(self.out, results)
        warm = [row for row in results.rows if row.warm]
        for row in warm[self._told :]:
            self._bar.console.print(report.brief(row))
        self._told = len(warm)
