"""A fresh code is found in a prompt that fills nearly the whole context."""

from __future__ import annotations

import functools

from .failures import Failure, Miss, Refused, excerpt
from .model import Mode
from .probe import FILLER, Probe, Trial, Turn, fresh_code, messages
from .repeats import settle
from .settings import Setting, count, fraction, list_of

SAMPLE = 4  # paragraphs, to learn what one costs
SLACK = 32  # tokens: codes differ in length, and so do the joins around them
# A prompt that is prefilled in several chunks kills an engine that lacks logits-empty-guard.
LIVE_TOKENS = 1024
LONG_CONTEXT = "attention at long context: the buckets, rope-cpu-cache, prompt-order"


def check(trial: Trial) -> str:
    # Neither sample is empty: a join that tokenizes differently would be multiplied by thousands of paragraphs.
    single, served = _measure(trial, SAMPLE)
    each = (_measure(trial, 2 * SAMPLE)[0] - single) / SAMPLE
    bare = single - SAMPLE * each
    context = trial.subject.context or served
    wanted = trial.settings["tokens"] or context
    if not wanted:
        raise Failure("POST /tokenize", "the served context", "none", "a server that is not vLLM: set needle.tokens")
    context = context or 2 * wanted
    if served and served < min(wanted, context):
        raise Failure("POST /tokenize", f"a context of {context} tokens", f"a limit of {served}", "--max-model-len")
    room = min(trial.settings["max_tokens"] or (2048 if trial.subject.reasoning else 128), context // 4)
    size = min(wanted, min(context, served or context) - room, LIVE_TOKENS if trial.live else wanted)
    paragraphs = max(0, int((size - bare - SLACK) / each))
    tokens = round(bare + paragraphs * each)
    depths = trial.settings["depths"]
    read = [settle(functools.partial(_find, trial, paragraphs, depth, tokens, room)) for depth in depths]
    return f"found at {', '.join(f'{depth:.0%}' for depth in depths)} of {min(read)} tokens"


def _prompt(paragraphs: int, depth: float, code: str) -> str:
    before = round(paragraphs * depth)
    # Letters of its own at the start keep the prompt out of the prefix cache, and cannot be taken for the code.
    title = fresh_code().translate(str.maketrans("0123456789", "bcdfghjklm"))
    haystack = f"{FILLER * before}The secret code is {code}. {FILLER * (paragraphs - before)}"
    return f"Text {title}. {haystack}\n\nWhat is the secret code?"


def _measure(trial: Trial, paragraphs: int) -> tuple[int, int | None]:
    """The tokens in a prompt, and the server's limit."""
    prompt = _prompt(paragraphs, 0, "123456").split(". ", 1)[1]
    try:
        counted = trial.post("/tokenize", messages=messages(prompt))
    except Refused as refusal:
        if refusal.status not in (403, 404, 405):  # a balancer lets only the OpenAI routes through
            raise
        return trial.chat(prompt, max_tokens=1).prompt_tokens or len(prompt) // 3, None
    return counted["count"], counted.get("max_model_len")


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
        raise Miss(request, code, excerpt(reply.content), LONG_CONTEXT)
    return read


PROBE = Probe(
    "needle",
    "a fresh code found at each depth",
    check,
    mode=Mode.BLOCK,
    settings={"tokens": Setting(count), "depths": Setting(list_of(fraction), (0.1, 0.5, 0.9))},
    turn=Turn.ALONE,
)
