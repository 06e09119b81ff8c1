"""Makes an engine repeat a greedy answer, from its cache or in a batch, and checks that the logprobs stay close.

Teacher forcing cannot do this: a request for `prompt_logprobs` neither reads the prefix cache nor decodes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...model.reference import Distance
from ..failures import ProbeFailure
from ..probe import ProbeClient, fresh_code
from .forcing import Tokens, complete, decode
from .judging import Score, describe, distance, exceeds, limit_for

CANDIDATES = 5
# The engine's own noise is not known here, so we allow about as much as rounding a small model's weights to FP8 adds.
NOISE = Distance(0, 0.048, 0.0101, 0.064)


@dataclass(frozen=True)
class Continuation:
    """A prompt's greedy continuation. Requests with the same salt share the prefix cache."""

    prompt: Tokens
    salt: str
    tokens: Tokens
    logprobs: tuple[float, ...]


def write(client: ProbeClient, prompt: Tokens, length: int, salt: str | None = None) -> Continuation:
    salt = salt or fresh_code()
    return Continuation(prompt, salt, *decode(client, prompt, length, salt))


def replay(client: ProbeClient, answer: Continuation) -> Distance:
    """Generate the answer again, and return the distance between the two.

    Wherever the engine chooses another token, a new request continues from the original token.
    """
    scores: list[Score] = []
    while left := answer.tokens[len(scores) :]:
        prompt = answer.prompt + answer.tokens[: len(scores)]
        options = {"max_tokens": len(left), "logprobs": CANDIDATES, "return_tokens_as_token_ids": True}
        written = complete(client, prompt, answer.salt, **options)["logprobs"]
        if not written["tokens"]:
            raise ProbeFailure(f"a greedy continuation of {len(prompt)} tokens", "logprobs", "none", "the engine's log")
        for wanted, name, candidates in zip(left, written["tokens"], written["top_logprobs"], strict=False):
            chosen = int(name.removeprefix("token_id:"))
            scores.append(Score(candidates.get(f"token_id:{wanted}", -math.inf), chosen, candidates[name]))
            if chosen != wanted:
                break
    return distance(answer.logprobs, scores)


def require_close(found: Distance, tolerance: float, request: str, suspect: str) -> str:
    """Describe a replay's distance, or fail if rounding cannot explain it."""
    limit = limit_for(NOISE, found.tokens, tolerance)
    if exceeds(found, limit):
        raise ProbeFailure(request, f"at worst {describe(limit)}", describe(found), suspect)
    return f"{describe(found)} over {found.tokens} tokens"
