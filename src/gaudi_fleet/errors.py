"""The two ways in which a command fails, and the exit status of each."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """Where (file and line, or host and replica), what, and the next step."""

    where: str
    what: str
    next_step: str = ""

    def __str__(self) -> str:
        text = f"{self.where}: {self.what}" if self.where else self.what
        return f"{text}; {self.next_step}" if self.next_step else text


class FleetError(Exception):
    """The fleet or a probe failed. Carries every problem found, so that one run shows them all."""

    exit_status = 1

    def __init__(self, problems: Problem | Iterable[Problem]) -> None:
        self.problems = (problems,) if isinstance(problems, Problem) else tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


class InputError(FleetError):
    """A file or an argument is wrong."""

    exit_status = 2
