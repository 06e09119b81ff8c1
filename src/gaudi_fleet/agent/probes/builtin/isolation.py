"""Checks that a vLLM engine does not mix up concurrent requests. This is the `isolation` probe.

The prompts share a new prefix, and each holds a random code of its own. No answer may hold another request's code.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from ... import text
from ..failures import Inconclusive, ProbeFailure, WrongAnswer, excerpt
from ..probe import FILLER, FILLER_TOKENS, NO_THINKING, Probe, ProbeClient, fresh_code
from ..reply import Reply
from ..retries import in_parallel, with_retries
from ..settings import Setting, count

PREFIX_TOKENS = 512  # several blocks of the KV cache
SUSPECT = "prompt-order"
# Decoding is greedy, so that a mistake of the model's own recurs when the same prompt is sent alone.
GREEDY: dict[str, Any] = {"temperature": 0, **NO_THINKING}


@dataclass(frozen=True)
class _Question:
    request: str
    prompt: str
    wanted: str
    own_codes: frozenset[str]


def check(client: ProbeClient) -> str:
    issued: set[str] = set()
    rounds, size = client.settings["rounds"], client.settings["concurrency"]
    model_mistakes = sum(with_retries(functools.partial(_round, client, size, issued)) for _ in range(rounds))
    asked = f"{text.count(rounds, 'round')} of {size} requests"
    if model_mistakes == rounds * size:
        got = "none, and none when each was sent alone"
        raise Inconclusive(asked, "an answer with its code", got, "a model that cannot repeat a code")
    if model_mistakes:
        return f"{asked}, none with another's secret; {model_mistakes} missed by the model itself"
    return f"{asked}, each with its own secret"


def _round(client: ProbeClient, size: int, issued: set[str]) -> int:
    """Send one batch of questions. Return how many are also missed when sent alone, which is the model's fault."""
    questions = _questions(client, size)
    issued.update(*(question.own_codes for question in questions))

    def answer(question: _Question, **options: Any) -> Reply:
        reply = client.chat(question.prompt, **GREEDY, **options)
        if foreign := sorted(code for code in issued - question.own_codes if code in reply.text):
            raise ProbeFailure(question.request, question.wanted, f"{foreign[0]}, the code of another request", SUSPECT)
        return reply

    replies = zip(questions, in_parallel(answer, questions), strict=True)
    missed = [(question, reply) for question, reply in replies if question.wanted not in reply.content]
    for question, reply in missed:
        if reply.reasoning and reply.finish == "length":  # It never came to an answer, so there is none to compare.
            continue
        # Ask again, alone. The salt keeps this request off the blocks that the batch has left in the prefix cache.
        if question.wanted in answer(question, cache_salt=fresh_code()).content:
            raise WrongAnswer(
                question.request, question.wanted, f"{excerpt(reply.content)}, though it is right alone", SUSPECT
            )
    return len(missed)


def _questions(client: ProbeClient, size: int) -> list[_Question]:
    shared, tokens = fresh_code(), min(PREFIX_TOKENS, (client.subject.context or 4 * PREFIX_TOKENS) // 4)
    prefix = f"The door code is {shared}. {FILLER * (tokens // FILLER_TOKENS)}"
    questions = []
    for index in range(size):
        # Every fourth asks for the code in the prefix, which fails if shared blocks are read before they are written.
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
