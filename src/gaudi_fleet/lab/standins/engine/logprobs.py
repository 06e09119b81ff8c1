"""Makes up the logprobs that the fake vLLM server returns.

Those of a prompt come from the toy model in language.py, as do those of the tokens that the toy model wrote. Any other
token has nine tenths of the probability, and each runner-up half of the rest.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from . import language, tokenizer
from .core import Core
from .errors import ApiError
from .prompts import Body

BEST, UNLIKELY = math.log(0.9), -18.0
RUNNERS_UP = [(token, math.log(0.1) - rank * math.log(2)) for rank, token in enumerate(range(300, 320), 1)]


def of_chat(core: Core, body: Body, pieces: Sequence[str]) -> dict[str, Any] | None:
    if not body.get("logprobs"):
        return None
    if body.get("logprob_token_ids") and "refuse-logprob-ids" in core.faults:
        raise ApiError("list index out of range", status=500)

    def entry(token: int, logprob: float) -> dict[str, Any]:
        name = f"token_id:{token}" if body.get("return_tokens_as_token_ids") else tokenizer.piece(token)
        return {"token": name, "logprob": logprob, "bytes": list(name.encode())}

    positions = [
        {**entry(token, BEST), "top_logprobs": [entry(*pair) for pair in _top(core, body, token)]}
        for token in tokenizer.numbers(pieces)
    ]
    return {"content": positions}


def of_completion(body: Body, pieces: Sequence[str], predicted: Sequence[language.Candidates]) -> dict[str, Any] | None:
    if body.get("logprobs") is None:
        return None

    def name(token: int) -> str:
        return f"token_id:{token}" if body.get("return_tokens_as_token_ids") else tokenizer.piece(token)

    tokens = tokenizer.numbers(pieces)
    candidates = predicted or [((token, BEST), *RUNNERS_UP) for token in tokens]
    chosen = [(token, dict(its)[token]) for token, its in zip(tokens, candidates, strict=True)]
    return {
        "text_offset": [len("".join(pieces[:index])) for index in range(len(pieces))],
        "token_logprobs": [logprob for _, logprob in chosen],
        "tokens": [*map(name, tokens)],
        "top_logprobs": [
            {name(token): logprob for token, logprob in (own, *its[: body["logprobs"]])}
            for own, its in zip(chosen, candidates, strict=True)
        ],
    }


def of_prompt(core: Core, body: Body, pieces: Sequence[str]) -> list[Any] | None:
    if body.get("prompt_logprobs") is None or "no-prompt-logprobs" in core.faults:
        return None
    tokens, top = tokenizer.numbers(pieces), body["prompt_logprobs"]
    return [None, *(_row(tokens[at], language.predict(core, tokens, at), top) for at in range(1, len(tokens)))]


@functools.lru_cache(maxsize=1 << 16)
def _row(fed: int, candidates: language.Candidates, top: int) -> dict[str, Any]:
    """Describe a token of a prompt, and the `top` likeliest in its place."""
    ranked = {token: (logprob, rank) for rank, (token, logprob) in enumerate(candidates, 1)}
    shown = {token: ranked.get(token, (UNLIKELY, 1000)) for token in (fed, *list(ranked)[:top])}
    return {
        str(token): {"logprob": logprob, "rank": rank, "decoded_token": tokenizer.piece(token)}
        for token, (logprob, rank) in shown.items()
    }


def _top(core: Core, body: Body, chosen: int) -> list[tuple[int, float]]:
    if (asked := body.get("logprob_token_ids")) and "ignore-logprob-ids" not in core.faults:
        return [(chosen, BEST), *((token, UNLIKELY) for token in asked if token != chosen)]
    top = [(chosen + ("foreign-logprobs" in core.faults), BEST), *RUNNERS_UP][: body.get("top_logprobs") or 0]
    if "corrupt-logprobs" in core.faults:
        turn = core.leftovers["lists"] = core.leftovers.get("lists", 0) + 1
        if turn % 3 == 0:
            return top[:2] if turn % 2 else [*top[:-1], (1 << 32, UNLIKELY)]
    if "rare-bad-logprobs" in core.faults:
        turn = core.leftovers["lists"] = core.leftovers.get("lists", 0) + 1
        return top if turn % 300 else top[:2]
    if "nan-logprobs" in core.faults:
        return [*top[:-1], (299, math.nan)]
    return top[:1] + top[:0:-1] if "unordered-logprobs" in core.faults else top
