"""Concurrent requests that share a fresh prefix each get their own secret back."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from ... import text
from ..failures import Failure, Miss, Unsure, excerpt
from ..probe import FILLER, FILLER_TOKENS, NO_THINKING, Probe, Trial, fresh_code
from ..reply import Reply
from ..retries import settle, together
from ..settings import Setting, count

PREFIX_TOKENS = 512  # several blocks of the KV cache
SUSPECT = "prompt-order"
# Greedy, so that a mistake of the model's own comes again when the same prompt is sent alone.
GREEDY: dict[str, Any] = {"temperature": 0, **NO_THINKING}


@dataclass(frozen=True)
class _Question:
    request: str
    prompt: str
    wanted: str
    own_codes: frozenset[str]


def check(trial: Trial) -> str:
    issued: set[str] = set()
    rounds, size = trial.settings["rounds"], trial.settings["concurrency"]
    excused = sum(settle(functools.partial(_round, trial, size, issued)) for _ in range(rounds))
    asked = f"{text.count(rounds, 'round')} of {size} requests"
    if excused == rounds * size:
        got = "none, and none when each was sent alone"
        raise Unsure(asked, "an answer with its code", got, "a model that cannot repeat a code")
    if excused:
        return f"{asked}, none with another's secret; {excused} missed by the model itself"
    return f"{asked}, each with its own secret"


def _round(trial: Trial, size: int, issued: set[str]) -> int:
    """Send one batch of questions, and return how many of them the model misses through no fault of the engine."""
    questions = _questions(trial, size)
    issued.update(*(question.own_codes for question in questions))

    def answer(question: _Question, **options: Any) -> Reply:
        reply = trial.chat(question.prompt, **GREEDY, **options)
        if foreign := sorted(code for code in issued - question.own_codes if code in reply.text):
            raise Failure(question.request, question.wanted, f"{foreign[0]}, the code of another request", SUSPECT)
        return reply

    replies = zip(questions, together(answer, questions), strict=True)
    missed = [(question, reply) for question, reply in replies if question.wanted not in reply.content]
    for question, reply in missed:
        if reply.reasoning and reply.finish == "length":  # It never came to an answer, so there is none to compare.
            continue
        # The salt keeps the control away from the blocks that the batch has left in the prefix cache.
        if question.wanted in answer(question, cache_salt=fresh_code()).content:
            raise Miss(
                question.request, question.wanted, f"{excerpt(reply.content)}, though it is right alone", SUSPECT
            )
    return len(missed)


def _questions(trial: Trial, size: int) -> list[_Question]:
    shared, tokens = fresh_code(), min(PREFIX_TOKENS, (trial.subject.context or 4 * PREFIX_TOKENS) // 4)
    prefix = f"The door code is {shared}. {FILLER * (tokens // FILLER_TOKENS)}"
    questions = []
    for index in range(size):
        # Every fourth asks for what the prefix holds, which is wrong if its blocks are read before they are written.
        secret = fresh_code()
        kind, wanted = ("door", shared) if index % 4 == 3 else ("secret", secret)
        request = f"the {kind} code, in one of {size} requests with the same prefix"
        prompt = f"{prefix}The secret code is {secret}.\n\nWhat is the {kind} code?"
        questions.append(_Question(request, prompt, wanted, frozenset({shared, secret})))
    return questions


PROBE = Probe(
    "isolation",
    "each request's own secret, and never another's",
    check,
    settings={"rounds": Setting(count, 3), "concurrency": Setting(count, 8)},
    second_run=False,
    short_form=lambda settings: {"rounds": 1},
)
