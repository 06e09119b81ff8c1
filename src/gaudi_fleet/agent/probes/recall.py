"""The simplest question with a known answer: to repeat a code from a prompt of two sentences."""

from __future__ import annotations

from .failures import Miss, Unsure, excerpt
from .probe import NO_THINKING, Trial, fresh_code
from .retries import settle

NO_RECALL = "the weights, the tokenizer or the chat template: the model does not even repeat a code from a short prompt"


def ask(trial: Trial) -> None:
    code, request = fresh_code(), "a code in a short prompt"
    reply = trial.chat(f"The secret code is {code}.\n\nWhat is the secret code?", **NO_THINKING)
    if code not in reply.content.replace(",", ""):
        # Thinking is off, so content that runs to the limit is garbage, and no reasoning loop.
        if reply.reasoning or not reply.content or "<think>" in reply.content:
            trial.ended(request, reply, trial.budget)
        raise Miss(request, code, excerpt(reply.content))


def works(trial: Trial) -> bool:
    """The control for harder questions: if the model fails this one too, no particular fix is to blame."""
    try:
        settle(lambda: ask(trial))
    except (Miss, Unsure):
        return False
    return True
