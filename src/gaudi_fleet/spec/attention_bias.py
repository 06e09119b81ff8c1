"""Warns when a service's vLLM flags allow an attention bias that is too large for Intel's fused attention kernel.

The bias is a matrix of the tokens in a prefill chunk by the tokens in the context. The kernel addresses it with a
signed 32-bit offset in bytes. From 2^31 bytes on it returns NaN, and raises no error.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from gaudi_fleet.spec import versions
from gaudi_fleet.spec.environment import is_true
from gaudi_fleet.spec.locations import Diagnostics
from gaudi_fleet.spec.options import Options
from gaudi_fleet.spec.overrides import MergedRecipe

LIMIT = 2**31
FIX = "attention-query-split"
TILING, TILING_FROM = "VLLM_HPU_FSDPA_Q_TILE_ENABLE", "v0.30.0"  # the plugin's own remedy, which is off by default
BLOCK = 128  # the plugin's default, to which it pads the context
LONG_CONTEXT = 262144  # the longest context that we assume for a model whose length is not given
CHUNK = 2048  # vLLM's default for a small device. A card counts as small because the plugin reports no memory.


def note_large_bias(merged: MergedRecipe, fixes: Collection[str], report: Diagnostics) -> None:
    """Add a note if the flags allow a bias over the limit, and neither our fix nor the plugin's tiling is on."""
    can_tile = versions.order(merged.version) >= versions.order(TILING_FROM)
    if FIX in fixes or (can_tile and is_true(merged.env.get(TILING))):
        return
    options = merged.options
    given = [option for name in ("--max-num-batched-tokens", "--max-model-len") if (option := options.get(name))]
    if not all(option.resolved for option in given):
        return
    width = 4 if options.value("--dtype") in ("float32", "float") else 2
    chunk, remedy = _chunk(options), f"set {TILING}=1" if can_tile else f"run the fix {FIX}"
    harm = "an attention bias of 2^31 bytes or more, for which Intel's kernel returns NaN without an error"
    location = given[0].location if given else merged.at("args", "serve_args")
    if length := options.count("--max-model-len"):
        block = options.count("--block-size") or BLOCK
        context = math.ceil(length / block) * block
        chunk = min(chunk or context, context)
        if chunk * context * width >= LIMIT:
            safe = 2 ** math.ceil(math.log2(LIMIT / width / context) - 1)
            what = f"chunks of {chunk} tokens in a context of {length} make {harm}"
            report.note(location, what, f"{remedy}, or use --max-num-batched-tokens {safe}")
    else:
        # The length is then the model's own, which is not known without its files.
        reached = math.ceil(max(LIMIT / width / (chunk or math.inf), math.sqrt(LIMIT / width)))
        if reached <= LONG_CONTEXT:
            what = f"if the model's own context is {reached} tokens or more, long prompts make {harm}"
            report.note(location, what, f"{remedy}, or give a smaller --max-model-len")


def _chunk(options: Options) -> int | None:
    """Return the most prompt tokens that one step can hold, or None if a prompt is never split."""
    if tokens := options.count("--max-num-batched-tokens"):
        return tokens
    if not options.is_on("--enable-chunked-prefill", default=True):
        return None
    return CHUNK * (2 if options.value("--performance-mode") == "throughput" else 1)
