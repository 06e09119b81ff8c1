"""Checks that a long prompt decodes with the same logprobs in a padded batch as it does alone (the `padding` probe).

On Gaudi, a batch is padded to its bucket's size with dummy rows, which must not write into any request's KV cache.
"""

from __future__ import annotations

import contextlib

from ..numerics import replay
from ..numerics.forcing import COMPLETIONS, TeacherForcer
from ..numerics.judging import pooled
from ..probe import Probe, ProbeClient, Scheduling, fresh_code
from ..settings import Setting, count, factor

BATCHES = (3, 5, 7)  # Buckets are usually powers of two.
ANSWER_TOKENS = 48
COMPANION_TOKENS = 2048  # The streams that fill the batch must outlast all the batches, and are then cut off.
SUSPECT = "hybrid-decode-pad, if the model has recurrent layers; else the buckets for decoding"


def check(client: ProbeClient) -> str:
    engine, length = TeacherForcer(client), client.settings["max_tokens"] or ANSWER_TOKENS
    prompt = engine.prompt_of(min(client.settings["tokens"], engine.context - length - 1))
    # Fill the prefix cache first, so that the request that runs alone gets a cache hit, as the batched ones do.
    salt = replay.write(client, prompt, 1).salt
    alone = replay.write(client, prompt, length, salt)
    sizes, found = [size for size in BATCHES if size <= (client.subject.max_seqs or size)], []
    with contextlib.ExitStack() as companions:
        for size in range(2, max(sizes) + 1):
            _add_companion(client, companions, min(COMPANION_TOKENS, engine.context // 2))
            if size in sizes:
                found.append(replay.replay(client, alone))
    request = f"a context of {len(prompt)} tokens, alone and then in batches of {', '.join(map(str, sizes))}"
    return f"{replay.require_close(pooled(found), client.settings['tolerance'], request, SUSPECT)}; {request}"


def _add_companion(client: ProbeClient, companions: contextlib.ExitStack, tokens: int) -> None:
    """Start a stream with a short prompt, and return once it is decoding."""
    body = {"model": client.subject.model, "prompt": f"Ticket {fresh_code()}. Tell me a story.", "max_tokens": tokens}
    body |= {"stream": True, "ignore_eos": True}
    stream = client.transport.stream(COMPLETIONS, body, client.settings["timeout"], tokens)
    next(companions.enter_context(contextlib.closing(stream)))


PROBE = Probe(
    "padding",
    "a long context with the same numbers in a padded batch as alone",
    check,
    applies=lambda subject, settings: subject.generates and (subject.max_seqs or BATCHES[0]) >= BATCHES[0],
    by_default=lambda subject: subject.hybrid,
    settings={"tokens": Setting(count, 32768), "tolerance": Setting(factor, 1.0)},
    scheduling=Scheduling.ALONE,
    may_crash_engine=True,
    crashes_without=("logits-empty-guard", "logprobs-decode-guard"),
    short_form=lambda settings: {"tokens": min(settings["tokens"], 4096)},
)
