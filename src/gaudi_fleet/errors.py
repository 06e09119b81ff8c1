"""The errors that a command reports, each with its exit status."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong: where (a file and line, or a host and replica), what, and the next step."""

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


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return the next step after an unknown name: the closest known one, else `otherwise`, else a list of them all."""
    by_lower = {each.lower(): each for each in known}
    containing = [each for each in by_lower if len(word) > 3 and word.lower() in each]
    if close := difflib.get_close_matches(word.lower()[:100], by_lower, n=1) or containing:
        return f"did you mean {by_lower[close[0]]}?"
    return otherwise or (f"use one of {', '.join(by_lower.values())}" if by_lower else "")


class Suggester:
    """Calls `suggest` for many unknown words. Each search reads every known name, so only the first few get one."""

    SEARCHES = 20

    def __init__(self, known: Collection[str], otherwise: str) -> None:
        self._known, self._otherwise = known, otherwise
        self._found: dict[str, str] = {}

    def __call__(self, word: str) -> str:
        if word not in self._found and len(self._found) < self.SEARCHES:
            self._found[word] = suggest(word, self._known, self._otherwise)
        return self._found.get(word, self._otherwise)
