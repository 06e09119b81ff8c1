"""Asks a serving vLLM engine a few cheap questions with known answers, to check periodically that it is still right.

The watchdog in the engine's health-check sidecar calls this. The questions are the cheapest part of the tests
("probes") that the engine passed before it got traffic.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass

from ..model.probes import Mode, Suite
from . import recall
from .builtin import embedding, exact, health, scoring
from .failures import HttpError, Inconclusive, ProbeFailure, ReplyTimeout
from .http import Transport
from .probe import ProbeClient

THINKING_TOKENS = 2048
BUSY = (429, 503)  # The statuses with which an engine says that its queue is full.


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
    """Ask one short question for each of the needle, exact, embedding and scoring probes that is on.

    Only a blocking probe can give WRONG: a failure that would not keep an engine out of traffic at its start must not
    take it out later. If none of those probes blocks, health is checked too.
    """
    modes = {choice.name: choice.mode for choice in suite.choices if choice.mode is not Mode.OFF}
    names = sorted(QUESTIONS.keys() & modes.keys(), key=lambda name: (modes[name] is not Mode.BLOCK, name))
    tokens = THINKING_TOKENS if suite.subject.reasoning and names else None
    client = ProbeClient(transport, suite.subject, {"timeout": timeout, "max_tokens": tokens}, live=True)
    outcome = RecheckResult(RecheckVerdict.RIGHT)
    if not any(modes[name] is Mode.BLOCK for name in names):
        names.append("health")
    for name in names:
        try:
            QUESTIONS.get(name, health.check)(client)
        except ReplyTimeout as late:
            return RecheckResult(RecheckVerdict.LATE, f"{name}: {late}")
        except ProbeFailure as failure:
            if modes.get(name) is Mode.BLOCK and _is_wrong(failure):
                return RecheckResult(RecheckVerdict.WRONG, f"{name}: {failure}")
            # Go on, because the next question may still prove the engine wrong.
            outcome = RecheckResult(RecheckVerdict.UNCLEAR, f"{name}: {failure}")
        except Exception as error:
            return RecheckResult(RecheckVerdict.UNCLEAR, f"{name}: a reply of another shape ({type(error).__name__})")
    return outcome


def _is_wrong(failure: ProbeFailure) -> bool:
    """Whether a failure counts against the engine. All do, except an inconclusive answer and a full queue.

    An error counts like a wrong answer, since the engine answered this kind of question before it got traffic.
    """
    return not (isinstance(failure, Inconclusive) or (isinstance(failure, HttpError) and failure.status in BUSY))


QUESTIONS: dict[str, Callable[[ProbeClient], object]] = {
    "needle": recall.ask,
    "exact": lambda client: exact.ask(client, exact.QUESTIONS[0]),
    "embedding": embedding.check,
    "scoring": scoring.check,
}
