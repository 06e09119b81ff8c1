"""The watchdog's known-answer question: the cheapest part of the probes that admitted the engine."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass

from ..model.probes import Mode, Suite
from . import recall
from .builtin import embedding, exact, health
from .failures import Broken, Failure, Late, Unsure
from .http import Transport
from .probe import Trial

THINKING_TOKENS = 2048


class RecheckVerdict(enum.Enum):
    RIGHT = enum.auto()
    WRONG = enum.auto()
    LATE = enum.auto()
    UNCLEAR = enum.auto()


@dataclass(frozen=True)
class RecheckResult:
    kind: RecheckVerdict
    detail: str = ""


def recheck(transport: Transport, suite: Suite, timeout: float) -> RecheckResult:
    """Only a probe that blocks can be WRONG: what did not keep an engine out must not throw it out."""
    modes = {choice.name: choice.mode for choice in suite.choices if choice.mode is not Mode.OFF}
    names = sorted(QUESTIONS.keys() & modes.keys(), key=lambda name: (modes[name] is not Mode.BLOCK, name))
    tokens = THINKING_TOKENS if suite.subject.reasoning and names else None
    trial = Trial(transport, suite.subject, {"timeout": timeout, "max_tokens": tokens}, live=True)
    outcome = RecheckResult(RecheckVerdict.RIGHT)
    for name in names or ["health"]:
        try:
            QUESTIONS.get(name, health.check)(trial)
        except Late as late:
            return RecheckResult(RecheckVerdict.LATE, f"{name}: {late}")
        except Failure as failure:
            if modes.get(name) is Mode.BLOCK and not isinstance(failure, (Unsure, Broken)):
                return RecheckResult(RecheckVerdict.WRONG, f"{name}: {failure}")
            outcome = RecheckResult(
                RecheckVerdict.UNCLEAR, f"{name}: {failure}"
            )  # the next question may still give proof
        except Exception as error:
            return RecheckResult(RecheckVerdict.UNCLEAR, f"{name}: a reply of another shape ({type(error).__name__})")
    return outcome


QUESTIONS: dict[str, Callable[[Trial], object]] = {
    "needle": recall.ask,
    "exact": lambda trial: exact.ask(trial, exact.QUESTIONS[0]),
    "embedding": embedding.check,
}
