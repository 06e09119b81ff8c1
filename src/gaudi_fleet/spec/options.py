"""Parses the arguments of `vllm serve` into flags with their values, as vLLM's own parser would."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gaudi_fleet.spec import variables
from gaudi_fleet.spec.flags import FlagTable, parse_size
from gaudi_fleet.spec.locations import Location
from gaudi_fleet.spec.model import Word, expand

# To argparse, a negative number and text with a space in it are values.
FLAG = re.compile(r"(--[^\s=.]*|-[A-Za-z][^\s=.]*)(?:\.([^\s=]+))?(?:=(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Option:
    """A flag with its values. Words that follow no flag make an option with no name."""

    name: str  # the canonical name, the same for every spelling
    typed: str  # the spelling that the user wrote
    location: Location
    words: tuple[Word, ...]  # what reaches the engine
    values: tuple[str, ...] = ()
    key: str | None = None  # the `image` of `--limit-mm-per-prompt.image 4`
    negated: bool = False
    resolved: bool = True  # False if it holds a variable that only the container's shell can expand


@dataclass(frozen=True)
class Options:
    """The options of one command line, in order."""

    all: tuple[Option, ...]

    def __iter__(self) -> Iterator[Option]:
        return iter(self.all)

    def get(self, name: str) -> Option | None:
        """Return the last option of this name, which is the one that vLLM uses."""
        return next((option for option in reversed(self.all) if option.name == name), None)

    def value(self, name: str) -> str | None:
        option = self.get(name)
        return option.values[0] if option and option.values else None

    def count(self, name: str) -> int | None:
        """Return the option's value as a whole number, or None if it is absent or not a number."""
        number = parse_size(self.value(name) or "")
        return None if number is None else int(number)

    def is_on(self, name: str, default: bool = False) -> bool:
        option = self.get(name)
        return not option.negated if option else default

    def without(self, *names: str) -> Options:
        return Options(tuple(option for option in self.all if option.name not in names))

    def overridden(self, by: Options) -> Options:
        """Merge in other options. A replaced flag keeps its position, so restating a value restarts no engine."""
        waiting = list(by)
        merged: list[Option] = []
        for option in self.all:
            merged += [each for each in waiting if each.name == option.name] if by.get(option.name) else [option]
            waiting = [each for each in waiting if each.name != option.name]
        return Options((*merged, *waiting))


def parse(arguments: Sequence[Word], env: Mapping[str, str], table: FlagTable, location: Location) -> Options:
    options: list[Option] = []
    for index, word in enumerate(arguments):
        text = expand(word, env)
        resolved = set(variables.variables(word)) <= {"COOKBOOK", *env}
        if match := FLAG.fullmatch(text):
            options.append(replace(_flag(match, table, location / index), words=(word,), resolved=resolved))
        elif options and not re.match(r"--[\w-]+\s", text):
            last = options[-1]
            resolved = resolved and last.resolved
            options[-1] = replace(last, words=(*last.words, word), values=(*last.values, text), resolved=resolved)
        else:
            options.append(Option("", text, location / index, (word,), resolved=resolved))
    return Options(tuple(options))


def _flag(match: re.Match[str], table: FlagTable, location: Location) -> Option:
    typed, key, value = match.groups()
    if typed.startswith("-O"):
        typed, value = "--optimization-level", typed[2:] or value
    elif not table.matches(typed) and typed[:2] in table.flags:  # -qfp8
        typed, value = typed[:2], typed[2:]
    name = table.name_of(typed)
    negated = typed.replace("_", "-").startswith("--no-") and not name.startswith("--no-")
    return Option(name, typed, location, (), () if value is None else (value,), key, negated)
