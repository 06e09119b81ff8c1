"""Asks the model to repeat a code from a two-sentence prompt, as the simplest check that an engine works."""

from __future__ import annotations

from .failures import Inconclusive, WrongAnswer, excerpt
from .probe import NO_THINKING, ProbeClient, fresh_code
from .reply import Reply
from .retries import with_retries

NO_RECALL = "the weights, the tokenizer or the chat template: the model does not even repeat a code from a short prompt"


def ask(client: ProbeClient) -> None:
    """Ask for the code once, and raise a `ProbeFailure` unless the reply holds it."""
    code = fresh_code()
    reply = client.chat(f"The secret code is {code}.\n\nWhat is the secret code?", **NO_THINKING)
    require_code(client, "a code in a short prompt", code, reply, client.max_tokens)


def require_code(client: ProbeClient, request: str, code: str, reply: Reply, tokens: int) -> None:
    """Raise unless the reply states the code.

    If the reply hit the token limit, a code in its reasoning counts too, because some models cannot stop thinking.
    """
    if code not in (reply.text if reply.finish == "length" else reply.content).replace(",", ""):
        # Thinking is off, so content that runs to the limit is garbage and not a reasoning loop.
        if reply.reasoning or not reply.content or "<think>" in reply.content:
            client.require_finished(request, reply, tokens)
        raise WrongAnswer(request, code, excerpt(reply.content))


def works(client: ProbeClient) -> bool:
    """Whether the model can repeat a code. If it cannot, a harder question's failure points to no particular fix."""
    try:
        with_retries(lambda: ask(client))
    except (WrongAnswer, Inconclusive):
        return False
    return True
