"""Places in a file, and the problems and notes found at them."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gaudi_fleet.errors import InputError, Problem


@dataclass(frozen=True)
class Node:
    """A YAML value and its line. Scalars are the text that was typed."""

    value: str | list[Node] | dict[str, Node]
    line: int
    size: int = 0  # with aliases expanded
    depth: int = 0

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value


@dataclass(frozen=True)
class Location:
    """A key path in a file. A key that is not there stands at the line of the nearest one that is."""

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
        return f"{shown(self.file)}:{self.node.line}"

    def problem(self, what: str, next_step: str = "") -> Problem:
        path = ".".join(map(quoted, self.keys))
        return Problem(self.where, f"{path}: {what}" if path else what, next_step)


@dataclass
class Report:
    """Collects, so that one run shows everything. What two services both find is said once."""

    problems: dict[Problem, Location] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)

    def refuse(self, place: Location, what: str, next_step: str = "") -> None:
        self.problems[place.problem(what, next_step)] = place

    def note(self, place: Location, what: str, next_step: str = "") -> None:
        self.notes[str(place.problem(what, next_step))] = None

    def error(self) -> InputError:
        """Every problem, in the order of the files' lines."""
        return InputError(sorted(self.problems, key=lambda p: (self.problems[p].file, self.problems[p].node.line)))


def shown(path: Path) -> str:
    path, here = path.absolute(), Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def quoted(text: str) -> str:
    """The user's text in a message: bare if that is unmistakable, and never more than a line."""
    if len(text) > 120:
        text = text[:117] + "..."
    return text if text and text.isprintable() and " " not in text else repr(text)
