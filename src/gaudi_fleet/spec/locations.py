"""Tracks the file and line of each YAML value, and collects the errors and warnings that are reported there."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gaudi_fleet.errors import InputError, Problem


@dataclass(frozen=True)
class Node:
    """A YAML value and its line. A scalar is kept as the text that was typed."""

    value: str | list[Node] | dict[str, Node]
    line: int
    size: int = 0  # roughly in bytes, with aliases expanded
    depth: int = 0

    def plain(self) -> Any:
        """Return the value as ordinary dictionaries, lists and strings."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value


@dataclass(frozen=True)
class Location:
    """A key path in a file. `location / key` descends, and an absent key gets the line of its nearest parent."""

    file: Path
    node: Node
    keys: tuple[str, ...] = ()

    def __truediv__(self, step: str | int) -> Location:
        value, absent = self.node.value, Node("", self.node.line)
        if isinstance(step, int):
            return Location(self.file, value[step] if isinstance(value, list) else absent, self.keys)
        return Location(self.file, value.get(step, absent) if isinstance(value, dict) else absent, (*self.keys, step))

    def entries(self) -> list[tuple[str, Location]]:
        return [(key, self / key) for key in self.node.value] if isinstance(self.node.value, dict) else []

    @property
    def where(self) -> str:
        return f"{display_path(self.file)}:{self.node.line}"

    def problem(self, what: str, next_step: str = "") -> Problem:
        path = ".".join(map(quoted, self.keys))
        return Problem(self.where, f"{path}: {what}" if path else what, next_step)


@dataclass
class Diagnostics:
    """Collects problems and notes, so that one run shows them all. Duplicates are kept once."""

    problems: dict[Problem, Location] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)

    def refuse(self, location: Location, what: str, next_step: str = "") -> None:
        """Record a problem that makes the input invalid."""
        self.problems[location.problem(what, next_step)] = location

    def note(self, location: Location, what: str, next_step: str = "") -> None:
        """Record a warning that does not stop the command."""
        self.notes[str(location.problem(what, next_step))] = None

    def error(self) -> InputError:
        """Return an error that holds every problem, sorted by file and line."""
        return InputError(sorted(self.problems, key=lambda p: (self.problems[p].file, self.problems[p].node.line)))


def display_path(path: Path) -> str:
    """Format a path for a message, relative to the working directory if it is below it."""
    path, here = path.absolute(), Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def quoted(text: str) -> str:
    """Format the user's text for a message: shortened to one line, and in quotes only where it needs them."""
    if len(text) > 120:
        text = text[:117] + "..."
    return text if text and text.isprintable() and " " not in text else repr(text)
