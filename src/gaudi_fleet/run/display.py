"""Prints a run's messages, and the progress of its jobs (background tasks on hosts, such as an image pull).

On a terminal, each job has one line that is redrawn in place, with a bar for a pull or a download. In a log, a job
gets a line when it enters a phase, and reminders at growing intervals while it stays there.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import click

from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.text import duration

if TYPE_CHECKING:  # Rich is imported when it is first needed, so that a run that changes nothing starts sooner.
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

FIRST_REMINDER_SECONDS = 30
LONGEST_SILENCE_SECONDS = 300  # Some CI systems end a job that has printed nothing for ten minutes.
BAR_WIDTH = 20

ProgressCallback = Callable[[JobState], None]


@dataclass(eq=False)
class _Watched:
    """A job that is being followed, and its last known state."""

    host: str
    subject: str  # The replica, image or model that the job works on. Empty if that is the whole host.
    job: JobState | None = None
    phase_began: float = 0
    reminder_due: float = 0

    def line(self, bar: bool = False) -> str:
        assert self.job is not None
        job, elapsed = self.job, time.monotonic() - self.phase_began
        line = f"{self.host} {job.replica or self.subject}".rstrip() + f"  {job.phase}"
        if bar and job.fraction is not None:
            line += f" {_bar(job.fraction)}"
        if job.detail:
            separator = " " if job.phase.endswith("waiting") else ": "  # As in "waiting for its cards".
            line += f"{separator}{job.detail.splitlines()[0]}"
        if elapsed >= 1:
            line += f" ({duration(elapsed)}{f', timeout {duration(job.timeout)}' if job.timeout else ''})"
        return line


class Display:
    """All that a run prints. With `verbose`, every change in every job gets a line that stays."""

    def __init__(self, stderr: bool = False, verbose: bool = False) -> None:
        self._stderr, self._verbose = stderr, verbose
        self._watched: list[_Watched] = []
        self._headings: set[str] = set()
        self._announced: set[tuple[str, str]] = set()  # The subjects and phases of staging that the log has named.
        self._live: Live | None = None

    def say(self, text: str, style: str | None = None) -> None:
        if style or self._live:
            self._console.print(text, style=style)
        else:
            click.echo(text, err=self._stderr)

    def heading(self, title: str) -> None:
        """Print the title of a step when the first host begins it."""
        if title not in self._headings:
            self._headings.add(title)
            self.say(f"--> {title}", "bold")

    def progress(self, host: str, replica: str = "") -> contextlib.AbstractContextManager[ProgressCallback]:
        """Show a job that affects what a host serves. The context yields a function to call with each of its states."""
        return self._watch(_Watched(host, replica), staging=False)

    def staging(self, host: str, subject: str) -> contextlib.AbstractContextManager[ProgressCallback]:
        """Like `progress`, for work that is the same on many hosts, such as pulling an image.

        A log names each phase once for the whole fleet, and names a host only when that host takes long.
        """
        return self._watch(_Watched(host, subject), staging=True)

    @cached_property
    def _console(self) -> Console:
        from rich.console import Console

        return Console(stderr=self._stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)

    @contextlib.contextmanager
    def _watch(self, watched: _Watched, staging: bool) -> Iterator[ProgressCallback]:
        self._watched.append(watched)
        if self._console.is_interactive and self._live is None:
            self._start_live_lines()
        try:
            yield lambda job: self._update(watched, job, staging)
        finally:
            self._watched.remove(watched)
            if self._live and not self._watched:
                self._live.stop()
                self._live = None

    def _update(self, watched: _Watched, job: JobState, staging: bool) -> None:
        if job.phase == "queued":
            return
        now, before, watched.job = time.monotonic(), watched.job, job
        new_phase = before is None or (before.phase, before.replica) != (job.phase, job.replica)
        if new_phase:
            watched.phase_began, watched.reminder_due = now, now + FIRST_REMINDER_SECONDS
        if self._live and not self._verbose:
            return
        new_detail = before is not None and before.detail != job.detail and job.fraction is None
        if new_phase and staging and not self._verbose:
            self._announce(watched.subject, job.phase)
        elif new_phase or (new_detail and self._verbose):
            self.say(watched.line())
        elif now >= watched.reminder_due:
            watched.reminder_due = now + min(now - watched.phase_began, LONGEST_SILENCE_SECONDS)
            self.say(watched.line())

    def _announce(self, subject: str, phase: str) -> None:
        if (subject, phase) not in self._announced:
            self._announced.add((subject, phase))
            self.say(f"{subject}  {phase}")

    def _start_live_lines(self) -> None:
        from rich.live import Live

        # Rich prints what others write above the live lines. A stream that goes to a file must keep going there.
        self._live = Live(
            console=self._console,
            get_renderable=self._live_lines,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            redirect_stderr=sys.stderr.isatty(),
        )
        self._live.start()
        self._console.show_cursor()  # Ctrl-C ends the process at once, with no chance to bring the cursor back.

    def _live_lines(self) -> Text:
        from rich.text import Text

        lines = sorted(watched.line(bar=True) for watched in self._watched if watched.job)
        return Text("\n".join(lines), style="cyan", no_wrap=True, overflow="ellipsis")


def _bar(fraction: float) -> str:
    return f"[{'#' * int(fraction * BAR_WIDTH):-<{BAR_WIDTH}}] {int(fraction * 100):3}%"
