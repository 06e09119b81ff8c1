"""A fresh code is found in a prompt that fills nearly the whole context."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...model.probes import Mode, Subject
from .. import recall, sizing
from ..failures import Failure, Miss, Refused, excerpt
from ..probe import FILLER, Probe, Trial, Turn, fresh_code
from ..retries import settle
from ..settings import Setting, count, fraction, list_of

SLACK = 32  # tokens: codes differ in length, and so do the joins around them
# A prompt that is prefilled in several chunks kills an engine that lacks logits-empty-guard.
LIVE_TOKENS = 1024
LONG_CONTEXT = (
    "attention at long context, since a short prompt works: attention-query-split, without which a bias of 2^31 bytes "
    "gives NaN; else the buckets, rope-cpu-cache, or the model's own reach"
)


def check(trial: Trial) -> str:
    scale = sizing.measure(trial, lambda paragraphs: _prompt(paragraphs, 0, "123456").split(". ", 1)[1])
    served = scale.server_limit
    context = trial.subject.context or served
    wanted = trial.settings["tokens"] or context
    if not wanted:
        raise Failure("POST /tokenize", "the served context", "none", "a server that is not vLLM: set needle.tokens")
    context = context or 2 * wanted
    if served and served < min(wanted, context):
        raise Failure("POST /tokenize", f"a context of {context} tokens", f"a limit of {served}", "--max-model-len")
    room = min(answer_room(trial.subject, trial.settings), context // 4)
    size = min(wanted, min(context, served or context) - room, LIVE_TOKENS if trial.live else wanted)
    paragraphs = scale.paragraphs_within(size - SLACK)
    tokens, depths = scale.tokens(paragraphs), trial.settings["depths"]
    # The control goes first, because a long prompt that leaves NaN in the KV cache can spoil short ones after it.
    recalls = recall.works(replace(trial, settings={**trial.settings, "max_tokens": room}))
    try:
        read = [settle(functools.partial(_find, trial, paragraphs, depth, tokens, room)) for depth in depths]
    except Miss as miss:
        raise miss.blaming(LONG_CONTEXT if recalls else recall.NO_RECALL) from None
    return f"found at {', '.join(f'{depth:.0%}' for depth in depths)} of {min(read)} tokens"


def answer_room(subject: Subject, settings: Mapping[str, Any]) -> int:
    """The tokens that the model may take to state a code."""
    return settings.get("max_tokens") or (2048 if subject.reasoning else 128)


def _prompt(paragraphs: int, depth: float, code: str) -> str:
    before = round(paragraphs * depth)
    # Letters of its own at the start keep the prompt out of the prefix cache, and cannot be taken for the code.
    title = fresh_code().translate(str.maketrans("0123456789", "bcdfghjklm"))
    haystack = f"{FILLER * before}The secret code is {code}. {FILLER * (paragraphs - before)}"
    return f"Text {title}. {haystack}\n\nWhat is the secret code?"


def _find(trial: Trial, paragraphs: int, depth: float, tokens: int, room: int) -> int:
    code, request = fresh_code(), f"a code at {depth:.0%} of {tokens} tokens"
    try:
        reply = trial.chat(_prompt(paragraphs, depth, code), max_tokens=room)
    except Refused as refusal:
        suspect = "--max-model-len" if refusal.status == 400 else refusal.suspect
        raise Failure(request, code, refusal.got, suspect) from None
    read = reply.prompt_tokens or tokens
    if read < 0.95 * tokens - SLACK:
        raise Failure(request, "the whole prompt read", f"a limit of {read} tokens", "a server that truncates prompts")
    if code not in reply.content.replace(",", ""):
        trial.ended(request, reply, room)
        raise Miss(request, code, excerpt(reply.content))
    return read


PROBE = Probe(
    "needle",
    "a fresh code found at each depth",
    check,
    mode=Mode.BLOCK,
    settings={"tokens": Setting(count), "depths": Setting(list_of(fraction), (0.1, 0.5, 0.9))},
    turn=Turn.ALONE,
    kills_without=("logits-empty-guard",),
    short_form=lambda settings: {"depths": [statistics.median_low(settings["depths"])]},
)
