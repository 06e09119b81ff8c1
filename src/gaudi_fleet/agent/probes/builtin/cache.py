"""Checks that a request that hits vLLM's prefix cache gets the same logprobs as an uncached one (the `cache` probe).

Only whole blocks are cached. A hybrid model (one with recurrent layers as well as attention) has blocks that are many
times larger than its `--block-size`.
"""

from __future__ import annotations

import re

from .. import counters
from ..failures import HttpError, Inconclusive
from ..numerics import replay
from ..numerics.forcing import COMPLETIONS, TeacherForcer
from ..probe import NOT_ROUTED, Probe, ProbeClient, Scheduling
from ..settings import Setting, count, factor

BLOCKS = 2  # Speculative decoding leaves the last block of a hit unused.
UNCACHED = 8  # tokens after the last block; over more of them, a recurrent layer would recover from a wrong state
ANSWER_TOKENS = 64
ASSUMED_BLOCK = 2048  # for a server that does not report its block size; no known model's is larger
SUSPECT = "gdn-prefix-cache, if the model has recurrent layers; --no-enable-prefix-caching avoids it"


def check(client: ProbeClient) -> str:
    engine, length, before = TeacherForcer(client), client.settings["max_tokens"] or ANSWER_TOKENS, _metrics(client)
    stated = re.search(r'^vllm:cache_config_info\S*?[{,]block_size="([1-9]\d*)"', before, re.MULTILINE)
    block = client.settings["block"] or (int(stated[1]) if stated else ASSUMED_BLOCK)
    blocks = min(BLOCKS, (engine.context - UNCACHED - length) // block)
    if blocks < 1:
        return f"nothing to compare: a block of {block} tokens leaves no room in the context"
    cold = replay.write(client, engine.prompt_of(blocks * block + UNCACHED), length)
    # Overwrite the state that the cold request left behind. Otherwise a cache hit that restores nothing could pass.
    client.post(COMPLETIONS, prompt=counters.SENTENCE, max_tokens=2)
    request = f"a prompt of {len(cold.prompt)} tokens, cold and then cached in blocks of {block}"
    measured = replay.require_close(replay.replay(client, cold), client.settings["tolerance"], request, SUSPECT)
    was, now = (counters.values(page, "prefix_cache_hits_total") for page in (before, _metrics(client)))
    if not now:
        return f"{measured}; the server has no counter to confirm the hit"
    if sum(now) == sum(was):
        raise Inconclusive(request, "a hit", "none", "KV blocks larger than `cache.block`, or prefix caching is off")
    return f"{measured}, after a hit in blocks of {block}"


def _metrics(client: ProbeClient) -> str:
    try:
        return client.transport.text("/metrics", None, client.settings["timeout"])
    except HttpError as error:
        if error.status not in NOT_ROUTED:
            raise
        return ""


PROBE = Probe(
    "cache",
    "a cache hit with the numbers of a cold request",
    check,
    applies=lambda subject, settings: subject.generates and subject.prefix_caching,
    by_default=lambda subject: subject.hybrid,
    settings={"block": Setting(count), "tolerance": Setting(factor, 1.0)},
    scheduling=Scheduling.ALONE,  # Logits vary with the size of the batch, and others' hits would count as ours.
    may_crash_engine=True,
    crashes_without=("gdn-prefix-cache", "logprobs-decode-guard"),
)
