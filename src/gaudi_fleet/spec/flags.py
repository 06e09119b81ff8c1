"""Loads the table of `vllm serve` flags for a vLLM version, and resolves a flag's aliases and abbreviations.

The tables in flag_tables/ were taken from vLLM's own argument parser and parser registries.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gaudi_fleet.spec import versions

FOLDER = Path(__file__).parent / "flag_tables"
VERSIONS = sorted((path.stem for path in FOLDER.glob("*.json")), key=versions.order)


@dataclass(frozen=True)
class Flag:
    name: str
    values: str  # how many values it takes, as argparse's nargs: 0, 1, ?, + or *
    aliases: Sequence[str] = ()
    choices: Sequence[str] = ()


@dataclass(frozen=True)
class FlagTable:
    """The flags that one version of `vllm serve` accepts."""

    version: str
    flags: Mapping[str, Flag]  # by every name and alias

    def matches(self, typed: str) -> list[str]:
        """Return the flags that vLLM could take this spelling for. It accepts underscores and abbreviations."""
        typed = typed.replace("_", "-")
        return [typed] if typed in self.flags else [name for name in self.flags if name.startswith(typed)]

    def name_of(self, typed: str) -> str:
        """Return the canonical name, which all spellings of a flag and its `--no-` form share."""
        found = self.matches(typed)
        return self.flags[found[0]].name if len(found) == 1 else re.sub("^--no-", "--", typed.replace("_", "-"))


@functools.cache
def nearest_table(version: str) -> FlagTable:
    """Return the table of this version, or else of the nearest earlier one.

    Another version's table still resolves aliases, such as `-tp` for `--tensor-parallel-size`, which a recipe's rules
    need.
    """
    nearest = versions.newest_up_to(version, VERSIONS) or VERSIONS[0]
    flags = [Flag(name, **row) for name, row in json.loads((FOLDER / f"{nearest}.json").read_bytes()).items()]
    return FlagTable(nearest, {name: flag for flag in flags for name in (flag.name, *flag.aliases)})


def parse_size(text: str) -> float | None:
    """Parse a number as vLLM does, or return None: 128k is 128,000 and 128K is 131,072."""
    match = re.fullmatch(r"\+?([0-9][0-9_]{0,17}(?:\.[0-9]*)?|\.[0-9]+)([kmgtKMGT]?)", text.strip())
    if not match or ("." in match[1] and match[2].isupper()):
        return None
    number = float(match[1].replace("_", ""))
    if not match[2]:
        return number
    return int(number * (1024 if match[2].isupper() else 1000) ** ("kmgt".index(match[2].lower()) + 1))
