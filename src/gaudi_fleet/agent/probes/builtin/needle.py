"""Checks that a vLLM engine's model finds a random code (the needle) in a prompt that nearly fills its context."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...model.probes import EngineFeatures, Mode
from .. import recall, sizing
from ..failures import HttpError, ProbeFailure, WrongAnswer
from ..probe import FILLER, NO_THINKING, Probe, ProbeClient, Scheduling, fresh_code
from ..retries import with_retries
from ..settings import Setting, count, fraction, list_of

SLACK = 32  # spare tokens, because codes and the text around them do not always tokenize to the same length
# The longest prompt for an engine that has users. A prefill in several chunks crashes an engine that lacks the
# logits-empty-guard patch.
LIVE_TOKENS = 1024
# A context is filled up to FILLED_WHOLLY tokens, or to FILLED_SHARE of its length if that is more. The recipes for
# 262,144 tokens were verified only that far.
FILLED_WHOLLY, FILLED_SHARE = 131072, 0.93
LONG_CONTEXT = (
    "attention at long context, since a short prompt works: attention-query-split, without which a bias of 2^31 bytes "
    "gives NaN; else the buckets, rope-cpu-cache, or the model's own reach"
)


def check(client: ProbeClient) -> str:
    prompt_size = sizing.measure(client, lambda paragraphs: _prompt(paragraphs, 0, "123456").split(". ", 1)[1])
    served = prompt_size.server_limit
    context = client.subject.context or served
    wanted = client.settings["tokens"] or (context and max(min(context, FILLED_WHOLLY), int(context * FILLED_SHARE)))
    if not wanted:
        raise ProbeFailure(
            "POST /tokenize", "the served context", "none", "a server that is not vLLM: set needle.tokens"
        )
    context = context or 2 * wanted
    if served and served < min(wanted, context):
        raise ProbeFailure(
            "POST /tokenize", f"a context of {context} tokens", f"a limit of {served}", "--max-model-len"
        )
    reserved = min(answer_tokens(client.subject, client.settings), context // 4)
    size = min(wanted, min(context, served or context) - reserved, LIVE_TOKENS if client.live else wanted)
    paragraphs = prompt_size.paragraphs_within(size - SLACK)
    tokens, depths = prompt_size.tokens(paragraphs), client.settings["depths"]
    # The short control question goes first, because a long prompt can leave NaN in the KV cache and spoil later ones.
    recalls = recall.works(replace(client, settings={**client.settings, "max_tokens": reserved}))
    try:
        read = [with_retries(functools.partial(_find, client, paragraphs, depth, tokens, reserved)) for depth in depths]
    except WrongAnswer as wrong:
        raise wrong.with_suspect(LONG_CONTEXT if recalls else recall.NO_RECALL) from None
    return f"found at {', '.join(f'{depth:.0%}' for depth in depths)} of {min(read)} tokens"


def answer_tokens(subject: EngineFeatures, settings: Mapping[str, Any]) -> int:
    """Return how many tokens the model may take to state a code."""
    return settings.get("max_tokens") or (2048 if subject.reasoning else 128)


def _prompt(paragraphs: int, depth: float, code: str) -> str:
    before = round(paragraphs * depth)
    # A random title keeps the prompt out of the prefix cache. It is in letters, so that it is not taken for the code.
    title = fresh_code().translate(str.maketrans("0123456789", "bcdfghjklm"))
    haystack = f"{FILLER * before}The secret code is {code}. {FILLER * (paragraphs - before)}"
    return f"Text {title}. {haystack}\n\nWhat is the secret code?"


def _find(client: ProbeClient, paragraphs: int, depth: float, tokens: int, reserved: int) -> int:
    """Ask for a code hidden at this depth, and return the number of prompt tokens that the engine read."""
    code, request = fresh_code(), f"a code at {depth:.0%} of {tokens} tokens"
    try:
        reply = client.chat(_prompt(paragraphs, depth, code), max_tokens=reserved, **NO_THINKING)
    except HttpError as error:
        suspect = "--max-model-len" if error.status == 400 else error.suspect
        raise ProbeFailure(request, code, error.got, suspect) from None
    read = reply.prompt_tokens or tokens
    if read < 0.95 * tokens - SLACK:
        raise ProbeFailure(
            request, "the whole prompt read", f"a limit of {read} tokens", "a server that truncates prompts"
        )
    recall.require_code(client, request, code, reply, reserved)
    return read


PROBE = Probe(
    "needle",
    "a fresh code found at each depth",
    check,
    mode=Mode.BLOCK,
    settings={"tokens": Setting(count), "depths": Setting(list_of(fraction), (0.1, 0.5, 0.9))},
    scheduling=Scheduling.ALONE,
    crashes_without=("logits-empty-guard",),
    short_form=lambda settings: {"depths": [statistics.median_low(settings["depths"])]},
)
