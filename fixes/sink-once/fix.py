"""Count each attention sink (as in gpt-oss) exactly once in its softmax.

Unpatched, decoding counts it once for each KV block, and the kernel for prompts is reported to ignore it.
"""

from typing import Any

from fixkit import PROFILES, Fix, Mentions, Stock

OPS = "vllm_gaudi.extension.ops"
HEAD_SIZE_STEP = 64

FIX = Fix(
    # It comes after attention-query-split, which must see the bias at the size that the kernel gets.
    order=164,
    profiles=PROFILES,
    relies_on=(
        Mentions(f"{OPS}:flat_pa", "pipelined_pa sinks"),
        Mentions(f"{OPS}:prompt_attention", "_fsdpa_prompt_attention"),
        Mentions(f"{OPS}:_fsdpa_prompt_attention", "sinks window_size"),
    ),
)


@FIX.wraps(f"{OPS}:pipelined_pa")
def shared_among_blocks(
    stock: Stock, attn: Any, value: Any, block_bias: Any, block_groups: Any, block_mapping: Any, sink: Any,
    *args: Any, **kwargs: Any,
) -> Any:  # fmt: skip
    """`block_mapping` is (blocks, batch) and one-hot, but zero for padding. `sink` has a row for each block."""
    if sink is not None:
        # Each of a sequence's n blocks adds exp(sink) to the denominator, so each is given exp(sink) / n.
        mapping = block_mapping.float()
        blocks = (mapping * mapping.sum(0)).sum(1).clamp(min=1)
        sink = (sink - blocks.log().view(-1, *[1] * (sink.dim() - 1))).to(sink.dtype)
    return stock(attn, value, block_bias, block_groups, block_mapping, sink, *args, **kwargs)


@FIX.wraps(f"{OPS}:_fsdpa_prompt_attention")
def as_one_more_key(
    stock: Stock,
    query: Any,
    key: Any,
    value: Any,
    scale: float,
    fsdpa_op: Any,
    is_causal: bool,
    attn_bias: Any = None,
    valid_seq_lengths: Any = None,
    **options: Any,
) -> Any:
    """The kernel ignores its `sinks`, so put before the keys one whose score is the sink and whose value is zero.

    The first three tensors are (batch, tokens, heads, head size). The score comes from one more dimension of each head,
    in which queries hold their head's sink, the new key holds 1, and all other keys hold 0.
    """
    if options.get("sinks") is None or options.get("window_size"):
        return stock(query, key, value, scale, fsdpa_op, is_causal, attn_bias, valid_seq_lengths, **options)
    import torch
    from torch.nn.functional import pad

    size = query.size(-1)
    added = HEAD_SIZE_STEP - size % HEAD_SIZE_STEP
    sinks = (options.pop("sinks").float() / scale).to(query.dtype).view(1, 1, -1, 1)
    query = pad(torch.cat((query, sinks.expand(*query.shape[:-1], 1)), dim=-1), (0, added - 1))
    sink_key = pad(key.new_ones(len(key), 1, key.size(2), 1), (size, added - 1))
    key = torch.cat((sink_key, pad(key, (0, added))), dim=1)
    value = pad(value, (0, added, 0, 0, 1, 0))

    if attn_bias is not None:
        # The bias holds the causal mask and the padding, as upstream too assumes.
        return stock(query, key, value, scale, fsdpa_op, False, pad(attn_bias, (1, 0)), None, **options)[..., :size]
    # The kernel's own causal mask pairs the nth query with the nth key, so the new key needs a query too.
    query = pad(query, (0, 0, 0, 0, 1, 0))
    return stock(query, key, value, scale, fsdpa_op, is_causal, None, valid_seq_lengths + 1, **options)[:, 1:, :, :size]
