"""Reasoning arrives apart from the content, and no marker of it leaks."""

from __future__ import annotations

import itertools
import re

from ..failures import Miss, Unsure, excerpt
from ..probe import Probe, Trial, manner
from ..reply import Reply
from ..retries import UNSURE_TRIES, settle, together

# Hard enough that a model which may skip its thinking does not.
QUESTION = "What is the sum of the prime numbers between 50 and 70? Think it through, then answer briefly."
MARKER = re.compile(r"</?think>|<\|channel\|?>|<channel\|>|\[/?THINK\]|</?seed:think>")
THINKING = {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}}
SUSPECT = "--reasoning-parser, or --default-chat-template-kwargs"


def check(trial: Trial) -> str:
    # A request that says nothing of thinking is what users send, and is where template and parser can disagree.
    def ask(asked: bool, stream: bool) -> Reply:
        return _thinks(trial, stream) if asked else _answers(trial, stream)

    together(lambda case: ask(*case), itertools.product((True, False), (False, True)))
    return "reasoning apart from content, streamed and not"


def _thinks(trial: Trial, stream: bool) -> Reply:
    """One reply with reasoning is enough: a parser that does not work never gives any."""
    for _ in range(UNSURE_TRIES):
        reply = _answers(trial, stream, asked=True)
        if reply.reasoning.strip():
            return reply
    raise Miss(_request(stream, True), "some reasoning", f"only the content {excerpt(reply.content)}", SUSPECT)


def _answers(trial: Trial, stream: bool, asked: bool = False) -> Reply:
    request = _request(stream, asked)

    def attempt() -> Reply:
        reply = trial.chat(QUESTION, stream=stream, **(THINKING if asked else {}))
        for part, text in (("content", reply.content), ("reasoning", reply.reasoning)):
            if leak := MARKER.search(text):
                raise Miss(request, "no marker", f"{leak[0]} in the {part}: {excerpt(text)}", SUSPECT)
        if reply.content.strip():
            return reply
        if reply.finish == "length":
            raise Unsure(request, "an answer", f"{trial.budget} tokens spent while thinking", "a reasoning loop")
        raise Miss(request, "some content", f"only the reasoning {excerpt(reply.reasoning)}", SUSPECT)

    return settle(attempt)


def _request(stream: bool, asked: bool) -> str:
    return f"a sum of primes ({'thinking on' if asked else 'thinking by default'}, {manner(stream)})"


PROBE = Probe(
    "reasoning",
    "reasoning apart from content, with no marker in either",
    check,
    applies=lambda subject, settings: subject.reasoning and not subject.embedding,
)
