"""Parses the settings of probes (test requests to a vLLM engine), such as timeouts, counts and tolerances.

Each parser takes text or a YAML value, and raises `ValueError` if it is bad.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..model.probes import Mode


class SettingError(ValueError):
    """A probe's entry is invalid. `setting` is None if the mistake is in the probe's name or in the whole entry."""

    def __init__(self, probe: str, setting: str | None, problem: str) -> None:
        super().__init__(problem)
        self.probe, self.setting = probe, setting


@dataclass(frozen=True)
class Setting:
    """One setting of a probe: its parser and its default."""

    read: Callable[[Any], Any]  # raises a ValueError that describes a valid value
    default: Any = None


def mode(value: object) -> Mode:
    word = value.value if isinstance(value, Mode) else str(value).lower()
    if word in ("false", "no"):  # YAML reads a bare `off` as False
        return Mode.OFF
    if word not in ("block", "warn", "off"):
        raise ValueError("block, warn or off")
    return Mode(word)


def switch(value: object) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on")


def count(value: object) -> int:
    """Parse a positive whole number. As in vLLM's flags, `k` means 1,000 and `K` means 1,024."""
    match = re.fullmatch(r"([0-9]{1,9})([kK]?)", str(value).replace("_", ""))
    if not match or not int(match[1]):
        raise ValueError("a whole number above 0")
    return int(match[1]) * {"": 1, "k": 1000, "K": 1024}[match[2]]


def seconds(value: object) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?(ms|s|m|h|)", str(value))
    if not match or not float(match[1]):
        raise ValueError("a duration such as 90s, 15m or 1h")
    return float(match[1]) * {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600}[match[2]]


def fraction(value: object) -> float:
    if not re.fullmatch(r"0?\.[0-9]+|0|1(\.0*)?", str(value)):
        raise ValueError("a number from 0 to 1")
    return float(str(value))


def factor(value: object) -> float:
    if not re.fullmatch(r"[0-9]{0,3}\.?[0-9]{1,3}", str(value)) or not float(str(value)):
        raise ValueError("a factor above 0, such as 2 for twice the usual limits")
    return float(str(value))


def text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int, float)) or not str(value).strip():
        raise ValueError("text, in quotes if YAML could take it for something else")
    if "\0" in str(value):
        raise ValueError("text without a NUL character")
    return str(value)


def list_of(read: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def read_all(value: object) -> list[Any]:
        if not isinstance(value, (list, tuple)) or not value:
            raise ValueError("a list that is not empty")
        return [read(item) for item in value]

    return read_all


# Every probe has these settings. The timeout is for one request, and must outlast the compilation of a cold graph.
COMMON = {"timeout": Setting(seconds, 900.0), "max_tokens": Setting(count)}
