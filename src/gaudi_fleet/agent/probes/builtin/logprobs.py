"""Logprobs are whole and consistent under concurrent load. No model can excuse a bad list, so one is a failure."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from ..failures import Caveat, Failure, Late, Refused, excerpt
from ..probe import NO_THINKING, Probe, Trial, Turn, fresh_code
from ..retries import together
from ..settings import Setting, count

TOP = 20
ROUNDING = 0.01
FLOOR = -9999.0  # what vLLM sends in place of minus infinity
LARGEST_ID = 1 << 21  # eight times Gemma's vocabulary
CONTROLS = 8  # lists that are asked for one at a time, after a bad one under load
GATHER = "gather-logprobs-int32"
CHOSEN_IDS = "logprob-token-ids"


def check(trial: Trial) -> str:
    total, lanes = trial.settings["requests"], trial.settings["concurrency"]
    by_lane = together(lambda first: _flaws(trial, len(range(first, total, lanes))), range(min(lanes, total)))
    if flaws := [found for lane in by_lane for found in lane]:
        under_load = lanes > 1 and not _flaws(trial, CONTROLS)
        suspect = (
            f"{GATHER} or sampling-rows-refresh, since {CONTROLS} lists were sound alone" if under_load else GATHER
        )
        wanted = f"{TOP} finite, ordered logprobs led by the chosen token"
        got = f"{len(flaws)} bad, the first with {flaws[0]}"
        raise Failure(f"{total} lists (top_logprobs {TOP}), {lanes} at a time", wanted, got, suspect)
    # Without our fix, vllm-gaudi answers with an HTTP error, which misleads nobody. A reply with other ids does.
    caveat = without_chosen_ids(trial, "Name any animal.", [1000, 1001, 1002], tolerated=Refused)
    _prompt(trial)
    if caveat:
        raise caveat
    return f"{total} sound lists of {TOP}; prompt_logprobs works; logprob_token_ids works"


def without_chosen_ids(trial: Trial, prompt: str, ids: list[int], tolerated: type[Failure]) -> Caveat | None:
    """The warning to give if `logprob_token_ids` fails in the `tolerated` way. Any other failure is raised."""
    try:
        by_id(first_position(trial, prompt, logprob_token_ids=ids)[0], ids)
    except Late:
        raise
    except tolerated as failure:
        return Caveat("logprob_token_ids", "a logprob for each id", f"{failure.got}; all else works", CHOSEN_IDS)
    return None


def first_position(trial: Trial, prompt: Any, **options: Any) -> tuple[Mapping[str, Any], int]:
    """The logprobs of one greedy token, with tokens named by id, and the size of the prompt."""
    greedy = {"max_tokens": 1, "temperature": 0, "repetition_penalty": 1.0, **NO_THINKING}
    reply = trial.chat(prompt, logprobs=True, return_tokens_as_token_ids=True, **greedy, **options)
    positions = (reply.choice.get("logprobs") or {}).get("content")
    if not positions:
        raise Failure("one token with logprobs", "its logprobs", "none", "a server that ignores logprobs")
    return positions[0], reply.prompt_tokens or 0


def by_id(position: Mapping[str, Any], ids: list[int]) -> dict[int, float]:
    found = {entry["token"]: entry["logprob"] for entry in position["top_logprobs"]}
    values = {token: found.get(f"token_id:{token}", math.nan) for token in ids}
    if not all(isinstance(value, (int, float)) and value <= ROUNDING for value in values.values()):
        raise Failure(f"logprob_token_ids {ids}", "a logprob for each id", excerpt(found), CHOSEN_IDS)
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


def _flaws(trial: Trial, requests: int) -> list[str]:
    """Ask for this many lists, one after another, and say what is wrong with each bad one."""
    prompts = (f"Ticket {fresh_code()}. Name any animal." for _ in range(requests))
    return [found for prompt in prompts if (found := flaw(first_position(trial, prompt, top_logprobs=TOP)[0]))]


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
    kills_without=("prompt-logprobs", "logprobs-decode-guard"),
)
