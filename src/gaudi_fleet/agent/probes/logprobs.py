"""Logprobs are whole and consistent under concurrent load. No model can excuse a bad list, so one is a failure."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from .failures import Failure, Refused, excerpt
from .probe import NO_THINKING, Probe, Trial, Turn, fresh_code
from .repeats import together
from .settings import Setting, count

TOP = 20
ROUNDING = 0.01
FLOOR = -9999.0  # what vLLM sends in place of minus infinity
LARGEST_ID = 1 << 21  # eight times Gemma's vocabulary
GATHER = "gather-logprobs-int32"


def check(trial: Trial) -> str:
    total, lanes = trial.settings["requests"], trial.settings["concurrency"]

    def lane(first: int) -> None:
        for _ in range(first, total, lanes):
            _top(trial)

    together(lane, range(min(lanes, total)))
    chosen = _chosen_ids(trial)
    _prompt(trial)
    return f"{total} sound lists of {TOP}; prompt_logprobs works; logprob_token_ids {chosen}"


def first_position(trial: Trial, prompt: Any, **options: Any) -> tuple[Mapping[str, Any], int]:
    """The logprobs of one greedy token, with tokens named by id, and the size of the prompt."""
    greedy = {"max_tokens": 1, "temperature": 0, "repetition_penalty": 1.0, **NO_THINKING}
    reply = trial.chat(prompt, logprobs=True, return_tokens_as_token_ids=True, **greedy, **options)
    positions = (reply.choice.get("logprobs") or {}).get("content")
    if not positions:
        raise Failure("one token with logprobs", "its logprobs", "none", GATHER)
    return positions[0], reply.prompt_tokens or 0


def by_id(position: Mapping[str, Any], ids: list[int]) -> dict[int, float]:
    found = {entry["token"]: entry["logprob"] for entry in position["top_logprobs"]}
    values = {token: found.get(f"token_id:{token}", math.nan) for token in ids}
    if not all(isinstance(value, (int, float)) and value <= ROUNDING for value in values.values()):
        raise Failure(f"logprob_token_ids {ids}", "a logprob for each id", excerpt(found), GATHER)
    return values


def flaw(position: Mapping[str, Any]) -> str | None:
    """What is wrong with the list of a greedy token."""
    tokens = [entry["token"] for entry in position["top_logprobs"]]
    values = [entry["logprob"] for entry in position["top_logprobs"]]
    if len(tokens) != TOP or len(set(tokens)) != TOP:
        return f"a list of {len(tokens)} with {len(set(tokens))} distinct tokens"
    for token in tokens:
        if (named := re.fullmatch(r"token_id:(-?\d+)", token)) and not 0 <= int(named[1]) < LARGEST_ID:
            return f"{token}, which is in no vocabulary"
    if bad := [value for value in (position["logprob"], *values) if not _is_logprob(value)]:
        return f"the logprob {bad[0]}"
    if position["token"] not in tokens or abs(values[tokens.index(position["token"])] - position["logprob"]) > ROUNDING:
        return f"a list that disagrees with the chosen token, {position['token']} at {position['logprob']:.3f}"
    if position["logprob"] < max(values) - ROUNDING:
        return f"a greedy token at {position['logprob']:.3f} beside a better one at {max(values):.3f}"
    if any(later > earlier + ROUNDING for earlier, later in itertools.pairwise(values)):
        return f"a list out of order: {excerpt([round(value, 2) for value in values])}"
    mass = sum(map(math.exp, values))
    return f"probabilities that add up to {mass:.2f}" if mass > 1.05 else None


def _is_logprob(value: object) -> bool:
    return isinstance(value, (int, float)) and FLOOR < value <= ROUNDING


def _top(trial: Trial) -> None:
    prompt = f"Ticket {fresh_code()}. Name any animal."
    if problem := flaw(first_position(trial, prompt, top_logprobs=TOP)[0]):
        wanted = f"{TOP} finite, ordered logprobs led by the chosen token"
        raise Failure(f"{prompt} (top_logprobs {TOP})", wanted, problem, f"{GATHER}, sampling-rows-refresh")


def _chosen_ids(trial: Trial) -> str:
    ids = [1000, 1001, 1002]
    try:
        by_id(first_position(trial, "Name any animal.", logprob_token_ids=ids)[0], ids)
    except Refused as refusal:
        # vllm-gaudi's input batch does not pass the ids to the sampler. An honest error misleads nobody, and if it
        # was the engine's death, the next request shows that.
        return f"is not supported ({refusal.got})"
    return "works"


def _prompt(trial: Trial) -> None:
    prompt = f"Ticket {fresh_code()}. The sky is blue"
    document = trial.post("/v1/completions", prompt=prompt, max_tokens=1, temperature=0, prompt_logprobs=1)
    rows, tokens = document["choices"][0].get("prompt_logprobs") or [], document["usage"]["prompt_tokens"]
    sound = [row for row in rows[1:] if row and all(_is_logprob(entry["logprob"]) for entry in row.values())]
    if len(sound) != tokens - 1:
        wanted = f"a finite logprob for each of {tokens - 1} tokens"
        raise Failure(f"{prompt} (prompt_logprobs 1)", wanted, f"one for {len(sound)}", "prompt-logprobs")


PROBE = Probe(
    "logprobs",
    "every list complete, finite, ordered and consistent",
    check,
    settings={"requests": Setting(count, 96), "concurrency": Setting(count, 8)},
    turn=Turn.ALONE,  # where logprob_token_ids is unsupported, a neighbour's logprobs can come back in its place
    fatal=True,
)
