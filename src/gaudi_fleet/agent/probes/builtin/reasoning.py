"""Checks that a vLLM engine returns reasoning apart from the content, with no marker such as <think> in either."""

from __future__ import annotations

import itertools
import re

from ..failures import Inconclusive, WrongAnswer, excerpt
from ..probe import SWITCHES, Probe, ProbeClient, stream_label
from ..reply import Reply
from ..retries import INCONCLUSIVE_TRIES, in_parallel, with_retries

# The question is hard enough that a model will think about it even if it may skip thinking.
QUESTION = "What is the sum of the prime numbers between 50 and 70? Think it through, then answer briefly."
MARKER = re.compile(r"</?(?:\w+:)?think>|<\|channel\|?>|<channel\|>|\[/?THINK\]|(?P<box><\|(?:begin|end)_of_box\|>)")
THINKING = {SWITCHES: {"enable_thinking": True, "thinking": True}}
SUSPECT = "--reasoning-parser, or --default-chat-template-kwargs"


def check(client: ProbeClient) -> str:
    # Users' requests usually leave thinking at its default, and that is where template and parser can disagree.
    def ask(thinking_on: bool, stream: bool) -> Reply:
        return _check_with_thinking(client, stream) if thinking_on else _check_answer(client, stream)

    in_parallel(lambda case: ask(*case), itertools.product((True, False), (False, True)))
    return "reasoning apart from content, streamed and not"


def _check_with_thinking(client: ProbeClient, stream: bool) -> Reply:
    """Require reasoning in one of a few replies. One is enough, since a broken parser never gives any."""
    for _ in range(INCONCLUSIVE_TRIES):
        reply = _check_answer(client, stream, thinking_on=True)
        if reply.reasoning.strip():
            return reply
    raise WrongAnswer(_request(stream, True), "some reasoning", f"only the content {excerpt(reply.content)}", SUSPECT)


def _check_answer(client: ProbeClient, stream: bool, thinking_on: bool = False) -> Reply:
    """Require a reply that has content, and no reasoning marker in either of its parts."""
    request = _request(stream, thinking_on)

    def attempt() -> Reply:
        reply = client.chat(QUESTION, stream=stream, **(THINKING if thinking_on else {}))
        for part, text in (("content", reply.content), ("reasoning", reply.reasoning)):
            if leak := MARKER.search(text):
                suspect = "glm45v-box-tokens" if leak["box"] else SUSPECT
                raise WrongAnswer(request, "no marker", f"{leak[0]} in the {part}: {excerpt(text)}", suspect)
        if reply.content.strip():
            return reply
        if reply.finish == "length":
            raise Inconclusive(
                request, "an answer", f"{client.max_tokens} tokens spent while thinking", "a reasoning loop"
            )
        raise WrongAnswer(request, "some content", f"only the reasoning {excerpt(reply.reasoning)}", SUSPECT)

    return with_retries(attempt)


def _request(stream: bool, thinking_on: bool) -> str:
    return f"a sum of primes ({'thinking on' if thinking_on else 'thinking by default'}, {stream_label(stream)})"


PROBE = Probe(
    "reasoning",
    "reasoning apart from content, with no marker in either",
    check,
    applies=lambda subject, settings: subject.reasoning and subject.generates,
)
