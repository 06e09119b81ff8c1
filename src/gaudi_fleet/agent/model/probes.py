"""Defines the types for the probes (test requests with known answers) that a replica must pass, and their results."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class Mode(str, enum.Enum):
    """What a failure of a probe does: keep the replica out of traffic, or only warn. OFF skips the probe."""

    BLOCK = "block"
    WARN = "warn"
    OFF = "off"


class Verdict(str, enum.Enum):
    """How a probe ended. INCONCLUSIVE means that it could not tell, for example because it was cancelled."""

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class EngineFeatures:
    """What the engine under test should be able to do, according to its recipe's flags and tasks."""

    model: str
    context: int | None = None
    embedding: bool = False
    tools: bool = False
    reasoning: bool = False
    images: int = 0  # How many images fit in one prompt.
    bos: bool = False  # Whether the patch that adds a BOS token to the tokenizer is applied.
    prefix_caching: bool = True
    max_seqs: int | None = None
    chunk: int | None = None  # The most tokens of a prompt that one step reads.
    scoring: bool = False  # Whether it is a reranker, which scores a document against a query.
    hybrid: bool = False  # Whether it mixes attention with recurrent layers.
    unsupported: tuple[str, ...] = ()  # The parameters of a request that its flags make vLLM refuse or ignore.
    step_seconds: float = 0  # How long its recipe allows one step to compile, or 0 if it does not say.
    max_output: int | None = None  # The most tokens in an answer, whatever a request asks for.

    @property
    def generates(self) -> bool:
        """Whether the model generates text. An embedder or a reranker does not."""
        return not (self.embedding or self.scoring)


@dataclass(frozen=True)
class Choice:
    """One probe that is to be run, with its mode and settings."""

    name: str
    mode: Mode
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    """All the probes of one replica."""

    subject: EngineFeatures
    choices: tuple[Choice, ...]

    def running(self, name: str) -> Choice | None:
        """Return the probe of this name, unless it is off or does not apply."""
        return next((choice for choice in self.choices if choice.name == name and choice.mode is not Mode.OFF), None)


@dataclass(frozen=True)
class Reading:
    """What a probe that passed has measured, as text and as a number."""

    text: str
    figure: float | None = None


@dataclass(frozen=True)
class Result:
    """The result of one probe."""

    probe: str
    mode: Mode  # The probe's mode, except that losing the engine always blocks and a minor failure never does.
    verdict: Verdict
    limit: str  # What the probe expected.
    measured: str  # What it got.
    seconds: float
    request: str = ""  # On a failure, what was asked.
    suspect: str = ""  # On a failure, the fix or cause to look at.
    figure: float | None = None  # On a pass, the measured figure if the probe has one. Higher is better.
    minor: bool = False  # True if the probe's main checks passed, and the failure is only a caveat.

    @property
    def sound(self) -> bool:
        """Whether the engine passed every check of this probe that is able to block."""
        return self.verdict is Verdict.PASS or self.minor

    @property
    def blocks(self) -> bool:
        """Whether this result keeps the replica out of traffic."""
        return self.mode is Mode.BLOCK and self.verdict is not Verdict.PASS

    def __str__(self) -> str:
        asked = f"{self.request}: " if self.request else ""
        suspect = f" (suspect {self.suspect})" if self.suspect else ""
        return f"{self.probe}: {asked}wanted {self.limit}, got {self.measured}{suspect}"
