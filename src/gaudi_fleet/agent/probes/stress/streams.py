"""Stress-tests a vLLM engine with concurrent streams, to check that sampling options do not slow its decoding.

Seeds must not lower the throughput, and `logit_bias` or penalties must not cause long pauses between tokens.
"""

from __future__ import annotations

import contextlib
import itertools
import random
import time
from typing import Any

from ..failures import InvalidReply
from ..probe import CHAT, ProbeClient, fresh_code, messages
from ..retries import in_parallel
from .outcome import Outcome

STREAMS, TOKENS = 16, 96
TRIES = 3  # The first may compile graphs, and whatever disturbs an engine only slows it down.
SLOWEST_SEEDED = 0.8  # of the plain speed; Gemma's recipe page reports 0.94 to 0.97
LONGEST_PAUSE = 2.0  # seconds between two tokens; a compilation takes longer than this


def stream(client: ProbeClient, tokens: int, hang_up_after: int | None = None, **options: Any) -> list[float]:
    """Stream a sampled answer of exactly this many tokens, and return when each of its events arrived."""
    body: dict[str, Any] = {
        "model": client.subject.model,
        "messages": messages(f"Ticket {fresh_code()}. Tell me a story."),
    }
    body |= {"max_tokens": tokens, "ignore_eos": True, "temperature": 1, "stream": True, **options}
    events = client.transport.stream(CHAT, body, client.settings["timeout"], 4 * tokens + 64)
    arrivals, finished = [], False
    with contextlib.closing(events):
        for event in events:
            arrivals.append(time.monotonic())
            finished = finished or any(choice.get("finish_reason") for choice in event["choices"])
            if len(arrivals) == hang_up_after:
                return arrivals
    if not finished:
        raise InvalidReply(f"POST {CHAT}, streamed", "a finish_reason", "a cut stream: [DONE] came without one")
    return arrivals


def seeded_speed(client: ProbeClient) -> Outcome:
    streams = _batch(client)

    def rate(tokens: int, seeded: bool) -> float:
        began = time.monotonic()
        in_parallel(lambda _: stream(client, tokens, seed=random.getrandbits(31) if seeded else None), range(streams))
        return streams * tokens / (time.monotonic() - began)

    for seeded in (False, True):  # A cold plain round would flatter the seeded one.
        rate(TOKENS // 4, seeded)
    plain = with_seeds = 0.0
    for _ in range(TRIES):
        plain, with_seeds = max(plain, rate(TOKENS, False)), max(with_seeds, rate(TOKENS, True))
        if with_seeds >= SLOWEST_SEEDED * plain:
            break
    passed = with_seeds >= SLOWEST_SEEDED * plain
    text = f"{streams} streams: {with_seeds:.0f} tokens/s seeded and {plain:.0f} plain ({with_seeds / plain:.0%})"
    advice = "" if passed else f"; wanted at least {SLOWEST_SEEDED:.0%} (suspect seeded-sampling)"
    return Outcome(passed, text + advice, {"seeded": round(with_seeds, 1), "plain": round(plain, 1)})


def pauses(client: ProbeClient) -> Outcome:
    """Check that `logit_bias` and penalties compile once, and not again for each new value or row."""

    def gap(row: int) -> float:
        bias = {str(random.randrange(100, 200)): random.uniform(-2, 2) for _ in range(random.randint(1, 4))}
        penalties = {"frequency_penalty": random.uniform(0.1, 1), "repetition_penalty": random.uniform(1, 1.2)}
        options: dict[str, Any] = ({"logit_bias": bias}, penalties, {})[row % 3]
        arrivals = stream(client, TOKENS // 3, **options)
        return max((later - earlier for earlier, later in itertools.pairwise(arrivals)), default=0)

    longest = []
    for _ in range(TRIES):
        longest.append(max(in_parallel(gap, range(_batch(client)))))
        if longest[-1] <= LONGEST_PAUSE:
            break
    rounds = ", then ".join(f"{seconds:.2f} s" for seconds in longest)
    passed = longest[-1] <= LONGEST_PAUSE
    advice = "" if passed else f"; wanted under {LONGEST_PAUSE:g} s once warm (suspect graphs compiled anew)"
    text = f"the longest pause in a batch with logit_bias and penalties: {rounds}{advice}"
    return Outcome(passed, text, {"seconds": round(longest[-1], 3)})


def _batch(client: ProbeClient) -> int:
    return min(client.subject.max_seqs or STREAMS, STREAMS)
