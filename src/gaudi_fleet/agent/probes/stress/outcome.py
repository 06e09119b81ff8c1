"""Defines the result of one of the acceptance checks that `gaudi-fleet qualify` runs on a vLLM engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Outcome:
    passed: bool | None  # None if the check only informs
    text: str
    figures: Mapping[str, float] = field(default_factory=dict)
