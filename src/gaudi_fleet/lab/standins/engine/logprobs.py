"""Making up logprobs. The chosen token has nine tenths of the probability, and each runner-up half of the rest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from . import tokenizer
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


def of_completion(body: Body, pieces: Sequence[str]) -> dict[str, Any] | None:
    if body.get("logprobs") is None:
        return None
    others = {tokenizer.piece(token): logprob for token, logprob in RUNNERS_UP[: max(0, body["logprobs"] - 1)]}
    return {
        "text_offset": [len("".join(pieces[:index])) for index in range(len(pieces))],
        "token_logprobs": [BEST] * len(pieces),
        "tokens": list(pieces),
        "top_logprobs": [{piece: BEST, **others} for piece in pieces],
    }


def of_prompt(core: Core, body: Body, pieces: Sequence[str]) -> list[Any] | None:
    if body.get("prompt_logprobs") is None or "no-prompt-logprobs" in core.faults:
        return None
    rows = [{str(tokenizer.number(piece)): {"logprob": BEST, "rank": 1, "decoded_token": piece}} for piece in pieces]
    return [None, *rows[1:]]


def _top(core: Core, body: Body, chosen: int) -> list[tuple[int, float]]:
    if (asked := body.get("logprob_token_ids")) and "ignore-logprob-ids" not in core.faults:
        return [(chosen, BEST), *((token, UNLIKELY) for token in asked if token != chosen)]
    top = [(chosen + ("foreign-logprobs" in core.faults), BEST), *RUNNERS_UP][: body.get("top_logprobs") or 0]
    if "corrupt-logprobs" in core.faults:
        turn = core.leftovers["lists"] = core.leftovers.get("lists", 0) + 1
        if turn % 3 == 0:
            return top[:2] if turn % 2 else [*top[:-1], (1 << 32, UNLIKELY)]
    if "nan-logprobs" in core.faults:
        return [*top[:-1], (299, math.nan)]
    return top[:1] + top[:0:-1] if "unordered-logprobs" in core.faults else top
