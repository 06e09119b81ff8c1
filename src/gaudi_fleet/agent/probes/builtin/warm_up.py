"""Defines the `warm-up` probe, which sends requests of common shapes so that vLLM compiles them before users arrive.

A shape that is not compiled yet pauses every stream. A prefill graph depends on the numbers of new and of cached
tokens, and a decoding graph on the batch size and the context lengths. Shapes with no cached context are sent until
they are answered quickly. The others are sent once and not timed, because their time depends on how much of the context
the engine finds in its cache.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from ...text import count as counted
from .. import sizing
from ..failures import ProbeFailure
from ..probe import FILLER, MODEL_SAMPLING, Probe, ProbeClient, Scheduling, fresh_code
from ..retries import in_parallel
from ..settings import Setting, count, list_of, seconds

SHORT = 64  # tokens in each prompt of a batch
MARGIN = 8  # tokens under each length: one token over it would compile the next bucket instead
DECODED_ALONE, DECODED_TOGETHER = 4, 16  # the answers of a batch must last until all of it is decoding
TRIES = 3  # a batch forms differently each time, and so can meet a second cold graph
STAGGER = 2  # tokens by which each answer of a shrinking batch is longer than the one before
LARGEST_BATCH = 32
CONTEXTS = (2048, 8192)


def check(client: ProbeClient) -> str:
    longest = (client.subject.context or 4096) * 3 // 4
    widest = min(client.subject.max_seqs or 8, LARGEST_BATCH)
    batches = client.settings["batches"] or sorted({min(1 << power, widest) for power in range(1, 6)})
    lengths = sorted({min(tokens, longest) for tokens in client.settings["lengths"]})
    shapes = [(1, tokens) for tokens in lengths] + [(batch, SHORT) for batch in batches]
    prompt_size = sizing.measure(client, lambda paragraphs: _prompt("123456", paragraphs))
    slowest = max(
        _warm(client, batch, tokens, prompt_size.paragraphs_within(tokens - MARGIN)) for batch, tokens in shapes
    )
    _decode_at_every_size(client, "", max(batches))
    wanted = CONTEXTS if client.settings["contexts"] is None else client.settings["contexts"]
    # With no prefix cache, every request would have to read the whole context again.
    contexts = {min(tokens, longest // 2) for tokens in wanted if client.subject.prefix_caching}
    for context in sorted(contexts):
        turns = [tokens for tokens in lengths if tokens <= min(client.subject.chunk or longest, longest - context)]
        _continue_conversation(client, prompt_size, context, turns, max(batches))
    after = f", and later turns at {counted(len(contexts), 'context')}" if contexts else ""
    return f"{len(shapes)} shapes, the slowest in {slowest:.1f} s{after}"


def _prompt(code: str, paragraphs: int) -> str:
    return f"Ticket {code}. {FILLER * paragraphs}Tell me a story."


def _send(client: ProbeClient, history: str, paragraphs: int, decoded: int) -> None:
    # The sampler's graph must be that of an ordinary request. A temperature or `min_tokens` would change it.
    client.chat(history + _prompt(fresh_code(), paragraphs), max_tokens=decoded, ignore_eos=True, **MODEL_SAMPLING)


def _continue_conversation(
    client: ProbeClient, prompt_size: sizing.PromptSize, context: int, turns: Sequence[int], batch: int
) -> None:
    """Put a context into the prefix cache, and follow it with a turn of each length and a batch of each size."""
    history = _prompt(fresh_code(), math.ceil(context / prompt_size.per_paragraph))
    _send(client, history, 0, DECODED_ALONE)
    for tokens in turns:
        # The end of the history fills no whole block of the cache, so it is read again as part of the turn.
        _send(client, history, max(prompt_size.paragraphs_within(tokens - MARGIN) - 2, 0), DECODED_ALONE)
    _decode_at_every_size(client, history, batch)


def _decode_at_every_size(client: ProbeClient, history: str, batch: int) -> None:
    """Send a batch whose answers end one after another, so that it shrinks through every smaller size."""
    in_parallel(lambda index: _send(client, history, 0, DECODED_TOGETHER + STAGGER * index), range(batch))


def _warm(client: ProbeClient, batch: int, tokens: int, paragraphs: int) -> float:
    """Send a batch of this shape until it is answered in time, and return how many seconds that took."""
    decoded = DECODED_TOGETHER if batch > 1 else DECODED_ALONE
    limit: float = client.settings["within"]
    for _ in range(TRIES):
        started = time.monotonic()
        in_parallel(lambda _: _send(client, "", paragraphs, decoded), range(batch))
        if (took := time.monotonic() - started) <= limit:
            return took
    request = f"{batch} x about {tokens} tokens, for the {TRIES}rd time"
    raise ProbeFailure(
        request,
        f"an answer within {limit:g} s",
        f"{took:.1f} s",
        "graphs compiled anew each time (check the buckets), or a slow engine",
    )


PROBE = Probe(
    "warm-up",
    "each shape quick once it has compiled",
    check,
    settings={
        "lengths": Setting(list_of(count), (128, 1024, 2048, 4096, 8192)),
        "batches": Setting(list_of(count)),
        "contexts": Setting(list_of(count)),
        "within": Setting(seconds, 20.0),
    },
    scheduling=Scheduling.ALONE,
    may_crash_engine=True,
    # A later start finds these graphs compiled on disk. Contexts that an operator has named are warmed all the same.
    short_form=lambda settings: {"contexts": settings["contexts"] or ()},
    crashes_without=("logits-empty-guard",),
)
