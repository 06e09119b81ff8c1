"""What is probed, with which probes, and what came of it. These values cross the wire."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class Mode(str, enum.Enum):
    BLOCK = "block"
    WARN = "warn"
    OFF = "off"


class Verdict(str, enum.Enum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Subject:
    """What an engine is declared to be, read from its recipe's flags and tasks."""

    model: str
    context: int | None = None
    embedding: bool = False
    tools: bool = False
    reasoning: bool = False
    images: int = 0  # how many fit in one prompt
    bos: bool = False  # the BOS tokenizer step runs
    prefix_caching: bool = True
    max_seqs: int | None = None


@dataclass(frozen=True)
class Choice:
    name: str
    mode: Mode
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    subject: Subject
    choices: tuple[Choice, ...]


@dataclass(frozen=True)
class Reading:
    """What a probe that passed has measured, in words and as a number."""

    text: str
    figure: float | None = None


@dataclass(frozen=True)
class Result:
    probe: str
    mode: Mode  # the probe's own, except that the loss of the engine always blocks and a minor failure never does
    verdict: Verdict
    limit: str  # what was wanted
    measured: str  # what came
    seconds: float
    request: str = ""  # on a failure: what was asked
    suspect: str = ""  # on a failure: the fix or cause to look at
    figure: float | None = None  # on a pass, for a probe that has one: higher is better
    minor: bool = False  # the probe's main checks passed, and the failure is only a caveat

    @property
    def sound(self) -> bool:
        """Whether the engine passed every check of this probe that is able to block."""
        return self.verdict is Verdict.PASS or self.minor

    @property
    def blocks(self) -> bool:
        return self.mode is Mode.BLOCK and self.verdict is not Verdict.PASS

    def __str__(self) -> str:
        asked = f"{self.request}: " if self.request else ""
        suspect = f" (suspect {self.suspect})" if self.suspect else ""
        return f"{self.probe}: {asked}wanted {self.limit}, got {self.measured}{suspect}"
