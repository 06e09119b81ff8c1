"""A toy language model, which gives the fake vLLM server repeatable logprobs for the clients that check them.

A hash of the last three tokens gives four likely next ones. As in a real engine, rounding moves the logits a little:
between prefill and decoding, and from version to version.
"""

from __future__ import annotations

import functools
import hashlib
import math
import random
from collections.abc import Sequence

from . import tokenizer
from .core import Core
from .prompts import Body, Prompt
from .replies import STORY

WORDS = tokenizer.numbers(sorted({f" {word}" for phrases in STORY for phrase in phrases for word in phrase.split()}))
MEMORY, CANDIDATES = 3, 4
SPREAD, ROUNDING, DAMAGE = 5 / 255, 0.04 / 255, 2 / 255  # what a random byte adds to a logit, for each unit
WINDOW = 1024
SKEW = 0.5  # what a skewed sampler multiplies the temperature by

Candidates = tuple[tuple[int, float], ...]  # token ids with their logprobs, the best first


def predict(
    core: Core, tokens: Sequence[int], position: int, *, decoding: bool = False, misread: bool = False
) -> Candidates:
    """Return the likely tokens at a position, given those before it."""
    damaged = (
        misread
        or "drift" in core.faults
        or ("drift-in-decoding" in core.faults and decoding)
        or ("drift-past-window" in core.faults and position > WINDOW)
    )
    before = tuple(tokens[max(position - MEMORY, 0) : position])
    return _candidates(before, core.launch.weights, (core.launch.version, decoding), damaged)


def write(core: Core, body: Body, prompt: Prompt, room: int) -> tuple[list[int], tuple[Candidates, ...]]:
    """Continue a prompt, and return the new tokens and the candidates for each. The first comes from prefill."""
    temperature = body.get("temperature", 1) * (SKEW if "skewed-sampler" in core.faults else 1)
    tokens, predicted, rng = tokenizer.numbers(prompt.tokens), [], random.Random(body.get("seed"))
    stale = "stale-cache" in core.faults and prompt.cached > 0
    # A card pads a batch of decoding requests to a power of two.
    padded = "padded-decode" in core.faults and len(tokens) > WINDOW and (core.pending + 1).bit_count() > 1
    for step in range(room):
        predicted.append(predict(core, tokens, len(tokens), decoding=step > 0, misread=stale or (padded and step > 0)))
        ids, logprobs = zip(*predicted[-1], strict=True)
        weights = [math.exp((logprob - logprobs[0]) / temperature) for logprob in logprobs] if temperature else None
        tokens.append(rng.choices(ids, weights)[0] if weights else ids[0])
    return tokens[len(prompt.tokens) :], tuple(predicted)


@functools.lru_cache(maxsize=1 << 16)
def _candidates(before: tuple[int, ...], weights: int, arithmetic: object, damaged: bool) -> Candidates:
    # Bytes of a hash serve as random numbers, since seeding a generator for each token of a long prompt is slow.
    first, *model = hashlib.blake2s(f"{before} {weights}".encode()).digest()
    rounding = hashlib.blake2s(f"{before} {arithmetic}".encode()).digest()
    logits = {
        WORDS[(first + n) % len(WORDS)]: SPREAD * model[n] + ROUNDING * rounding[n] + damaged * DAMAGE * model[~n]
        for n in range(CANDIDATES)
    }
    total = math.log(sum(map(math.exp, logits.values())))
    return tuple(sorted(((word, logit - total) for word, logit in logits.items()), key=lambda pair: -pair[1]))
