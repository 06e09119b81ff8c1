"""Defines the types of `gaudi-fleet qualify`: the engine under test (the candidate), and the report of its checks.

`Report` is a file format, so a field added later needs a default.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gaudi_fleet.agent.model.probes import Result, Suite
from gaudi_fleet.agent.probes.stress.outcome import Outcome
from gaudi_fleet.bench.model import BenchTarget
from gaudi_fleet.bench.sweep import Send

FORMAT = 1

Check = Callable[[], Outcome]


@dataclass(frozen=True)
class Candidate:
    """The engine under test, and functions that reach it: from here for a URL, and from its own host for a replica."""

    target: BenchTarget  # `target.model` is the recipe's model. Requests use the name in `suite.subject.model`.
    suite: Suite
    versions: Mapping[str, str]
    probe: Callable[[Suite], tuple[Result, ...]]
    stress: Callable[[str, float], Outcome]  # takes the name of a check, and the seconds of a soak
    send: Send
    host_checks: Mapping[str, Check] = field(default_factory=dict)
    redact: Callable[[str], str] = str


class Grade(str, enum.Enum):
    PASS = "pass"
    FAIL = "fail"
    INFO = "info"  # The check only informs.
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    """What one check found."""

    check: str
    verdict: Grade
    text: str
    seconds: float = 0
    figures: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    format: int
    started: float
    target: str  # a URL, or a host and a replica
    model: str
    versions: Mapping[str, str]
    checks: tuple[Finding, ...] = ()
    complete: bool = False
    passed: bool = False  # True once it is complete, if no check has failed
