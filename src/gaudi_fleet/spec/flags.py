"""The flags of `vllm serve` in each version that we have a table for, and the ways to spell them.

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
    values: str  # how many, as argparse says it: 0, 1, ?, + or *
    aliases: Sequence[str] = ()
    choices: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    version: str
    flags: Mapping[str, Flag]  # by every name and alias

    def matches(self, typed: str) -> list[str]:
        """The names that vLLM could take this for: it accepts underscores and abbreviations."""
        typed = typed.replace("_", "-")
        return [typed] if typed in self.flags else [name for name in self.flags if name.startswith(typed)]

    def name_of(self, typed: str) -> str:
        """The one name for all spellings of a flag and of its `--no-` form."""
        found = self.matches(typed)
        return self.flags[found[0]].name if len(found) == 1 else re.sub("^--no-", "--", typed.replace("_", "-"))


@functools.cache
def nearest_table(version: str) -> Table:
    """That of another version still tells `-tp` for `--tensor-parallel-size`, which the rules need."""
    nearest = versions.newest_up_to(version, VERSIONS) or VERSIONS[0]
    flags = [Flag(name, **row) for name, row in json.loads((FOLDER / f"{nearest}.json").read_bytes()).items()]
    return Table(nearest, {name: flag for flag in flags for name in (flag.name, *flag.aliases)})


def size(text: str) -> float | None:
    """A number as vLLM reads it: 128k is 128,000 and 128K is 131,072."""
    match = re.fullmatch(r"\+?([0-9][0-9_]{0,17}(?:\.[0-9]*)?|\.[0-9]+)([kmgtKMGT]?)", text.strip())
    if not match or ("." in match[1] and match[2].isupper()):
        return None
    number = float(match[1].replace("_", ""))
    if not match[2]:
        return number
    return int(number * (1024 if match[2].isupper() else 1000) ** ("kmgt".index(match[2].lower()) + 1))
