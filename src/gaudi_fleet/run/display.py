"""What a run is doing: a live line for each wait on a terminal, plain lines in a log."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console
from rich.live import Live
from rich.text import Text

from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.text import duration

REPEAT = 30  # seconds between a log's lines about one phase


@dataclass
class _Wait:
    phase: str
    detail: str
    began: float
    said: float = 0

    def line(self, name: str) -> str:
        detail = f": {self.detail.splitlines()[0]}" if self.detail else ""
        elapsed = time.monotonic() - self.began
        return f"{name}  {self.phase}{detail}{f' ({duration(elapsed)})' if elapsed >= 1 else ''}"


class Display:
    def __init__(self, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._waits: dict[str, _Wait] = {}
        self._live = False

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style)

    def job(self, name: str, job: JobState) -> None:
        if job.phase == "queued":
            return
        now, wait = time.monotonic(), self._waits.get(name)
        if wait is None or wait.phase != job.phase:
            wait = self._waits[name] = _Wait(job.phase, job.detail, now, said=now - REPEAT)
        wait.detail = job.detail
        if not self._live and now - wait.said >= REPEAT:
            wait.said = now
            self.say(wait.line(name))

    def done(self, name: str) -> None:
        self._waits.pop(name, None)

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        if not self._console.is_interactive:
            yield
            return
        self._live = True
        try:
            with Live(console=self._console, get_renderable=self._lines, transient=True):
                self._console.show_cursor()  # Ctrl-C ends the process at once, with no chance to bring it back
                yield
        finally:
            self._live = False

    def _lines(self) -> Text:
        lines = (wait.line(name) for name, wait in sorted(self._waits.items()))
        return Text("\n".join(lines), style="cyan", no_wrap=True, overflow="ellipsis")
