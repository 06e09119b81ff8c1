"""Concurrent requests that share a fresh prefix each get their own secret back."""

from __future__ import annotations

import functools

from .. import words
from .failures import Failure, Miss, excerpt
from .probe import FILLER, FILLER_TOKENS, NO_THINKING, Probe, Trial, fresh_code
from .repeats import settle, together
from .settings import Setting, count

PREFIX_TOKENS = 512  # several blocks of the KV cache
SUSPECT = "prompt-order"


def check(trial: Trial) -> str:
    issued: set[str] = set()
    rounds, size = trial.settings["rounds"], trial.settings["concurrency"]
    for _ in range(rounds):
        settle(functools.partial(_round, trial, size, issued))
    return f"{words.count(rounds, 'round')} of {size} requests, each with its own secret"


def _round(trial: Trial, size: int, issued: set[str]) -> None:
    shared, secrets = fresh_code(), [fresh_code() for _ in range(size)]
    issued.update(secrets, [shared])
    tokens = min(PREFIX_TOKENS, (trial.subject.context or 4 * PREFIX_TOKENS) // 4)
    prefix = f"The door code is {shared}. {FILLER * (tokens // FILLER_TOKENS)}"

    def ask(index: int) -> None:
        # Every fourth asks for what the prefix holds, which is wrong if its blocks are read before they are written.
        secret = secrets[index]
        kind, wanted = ("door", shared) if index % 4 == 3 else ("secret", secret)
        request = f"the {kind} code, in one of {size} requests with the same prefix"
        prompt = f"{prefix}The secret code is {secret}.\n\nWhat is the {kind} code?"
        reply = trial.chat(prompt, **NO_THINKING)
        if foreign := sorted(code for code in issued - {shared, secret} if code in reply.text):
            raise Failure(request, wanted, f"{foreign[0]}, the code of another request", SUSPECT)
        if wanted not in reply.content:
            trial.ended(request, reply, trial.budget)
            raise Miss(request, wanted, excerpt(reply.content), SUSPECT)

    together(ask, range(size))


PROBE = Probe(
    "isolation",
    "each request's own secret, and never another's",
    check,
    settings={"rounds": Setting(count, 3), "concurrency": Setting(count, 8)},
)
