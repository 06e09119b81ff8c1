"""Defines the `logprobs` probe, which checks that vLLM returns complete and consistent logprobs under load.

No model can cause a malformed list, so a single one fails the probe.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from ..failures import HttpError, MinorFailure, ProbeFailure, ReplyTimeout, excerpt
from ..probe import NO_THINKING, Probe, ProbeClient, Scheduling, fresh_code
from ..retries import in_parallel
from ..settings import Setting, count

TOP = 20
ROUNDING = 0.01
FLOOR = -9999.0  # what vLLM sends in place of minus infinity
LARGEST_ID = 1 << 21  # eight times Gemma's vocabulary
CONTROLS = 8  # how many lists are requested one at a time as a control, after a bad one under load
GATHER = "gather-logprobs-int32"
CHOSEN_IDS = "logprob-token-ids"


def check(client: ProbeClient) -> str:
    total, concurrency = client.settings["requests"], client.settings["concurrency"]
    if flaws := flaws_at_once(client, total, concurrency):
        under_load = concurrency > 1 and not _flaws(client, CONTROLS)
        suspect = (
            f"{GATHER} or sampling-rows-refresh, since {CONTROLS} lists were sound alone" if under_load else GATHER
        )
        wanted = f"{TOP} finite, ordered logprobs led by the chosen token"
        got = f"{len(flaws)} bad, the first with {flaws[0]}"
        raise ProbeFailure(f"{total} lists (top_logprobs {TOP}), {concurrency} at a time", wanted, got, suspect)
    # Without our fix, vllm-gaudi answers with an HTTP error. That misleads no client, so it only warns.
    minor_failure = check_token_ids(client, "Name any animal.", [1000, 1001, 1002], tolerated=HttpError)
    if scores_prompts := "prompt_logprobs" not in client.subject.unsupported:
        _check_prompt_logprobs(client)
    if minor_failure:
        raise minor_failure
    of_prompts = "works" if scores_prompts else "left out"
    return f"{total} sound lists of {TOP}; prompt_logprobs {of_prompts}; logprob_token_ids works"


def flaws_at_once(client: ProbeClient, total: int, concurrency: int) -> list[str]:
    """Ask for `total` lists, this many at a time, and say what is wrong with each bad one."""
    by_thread = in_parallel(
        lambda first: _flaws(client, len(range(first, total, concurrency))), range(min(concurrency, total))
    )
    return [found for thread in by_thread for found in thread]


def check_token_ids(
    client: ProbeClient, prompt: str, ids: list[int], tolerated: type[ProbeFailure]
) -> MinorFailure | None:
    """Try `logprob_token_ids`. Return a warning if it fails in the `tolerated` way, and raise any other failure."""
    try:
        by_id(first_position(client, prompt, logprob_token_ids=ids)[0], ids)
    except ReplyTimeout:
        raise
    except tolerated as failure:
        return MinorFailure("logprob_token_ids", "a logprob for each id", f"{failure.got}; all else works", CHOSEN_IDS)
    return None


def first_position(client: ProbeClient, prompt: Any, **options: Any) -> tuple[Mapping[str, Any], int]:
    """Generate one greedy token. Return its logprobs, with tokens named by id, and the number of prompt tokens."""
    greedy = {"max_tokens": 1, "temperature": 0, "repetition_penalty": 1.0, **NO_THINKING}
    reply = client.chat(prompt, logprobs=True, return_tokens_as_token_ids=True, **greedy, **options)
    positions = (reply.choice.get("logprobs") or {}).get("content")
    if not positions:
        raise ProbeFailure("one token with logprobs", "its logprobs", "none", "a server that ignores logprobs")
    return positions[0], reply.prompt_tokens or 0


def by_id(position: Mapping[str, Any], ids: list[int]) -> dict[int, float]:
    """Return the logprob of each of these token ids, and fail if one is missing or impossible."""
    found = {entry["token"]: entry["logprob"] for entry in position["top_logprobs"]}
    values = {token: found.get(f"token_id:{token}", math.nan) for token in ids}
    if not all(isinstance(value, (int, float)) and value <= ROUNDING for value in values.values()):
        raise ProbeFailure(f"logprob_token_ids {ids}", "a logprob for each id", excerpt(found), CHOSEN_IDS)
    return values


def flaw(position: Mapping[str, Any]) -> str | None:
    """Say what is wrong with the top logprobs of a greedy token, or return None if they are valid."""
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


def _flaws(client: ProbeClient, requests: int) -> list[str]:
    """Ask for this many lists, one after another, and say what is wrong with each bad one."""
    prompts = (f"Ticket {fresh_code()}. Name any animal." for _ in range(requests))
    return [found for prompt in prompts if (found := flaw(first_position(client, prompt, top_logprobs=TOP)[0]))]


def _check_prompt_logprobs(client: ProbeClient) -> None:
    """Check that `prompt_logprobs` gives a finite value for every token of a prompt but the first."""
    prompt = f"Ticket {fresh_code()}. The sky is blue"
    document = client.post("/v1/completions", prompt=prompt, max_tokens=1, temperature=0, prompt_logprobs=1)
    rows, tokens = document["choices"][0].get("prompt_logprobs") or [], document["usage"]["prompt_tokens"]
    valid = [row for row in rows[1:] if row and all(_is_logprob(entry["logprob"]) for entry in row.values())]
    if len(valid) != tokens - 1:
        wanted = f"a finite logprob for each of {tokens - 1} tokens"
        raise ProbeFailure(f"{prompt} (prompt_logprobs 1)", wanted, f"one for {len(valid)}", "prompt-logprobs")


PROBE = Probe(
    "logprobs",
    "every list complete, finite, ordered and consistent",
    check,
    settings={"requests": Setting(count, 96), "concurrency": Setting(count, 8)},
    # Where logprob_token_ids is unsupported, another request's logprobs can come back in its place.
    scheduling=Scheduling.ALONE,
    may_crash_engine=True,
    crashes_without=("prompt-logprobs", "logprobs-decode-guard"),
)
