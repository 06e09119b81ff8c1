"""Split a prompt's query rows, so that the fused attention kernel is never given a bias of 2**31 bytes or more."""

from typing import Any

from fixkit import PROFILES, Fix, Mentions, Stock

OPS = "vllm_gaudi.extension.ops"

# The kernel addresses its bias with a signed 32-bit offset in bytes, and returns NaN once that overflows.
LIMIT = 2**31

FIX = Fix(order=162, profiles=PROFILES, relies_on=(Mentions(f"{OPS}:prompt_attention", "_fsdpa_prompt_attention"),))


@FIX.wraps(f"{OPS}:_fsdpa_prompt_attention")
def in_parts(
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
    """`query` is (batch, rows, heads, head size), and `attn_bias` is (batch, 1, rows, keys)."""
    if attn_bias is None or (rows := rows_that_fit(attn_bias)) == attn_bias.size(-2):
        return stock(query, key, value, scale, fsdpa_op, is_causal, attn_bias, valid_seq_lengths, **options)

    import habana_frameworks.torch as htorch
    import torch

    parts = []
    for queries, bias in zip(query.split(rows, dim=1), attn_bias.split(rows, dim=-2), strict=True):
        # Each row has a softmax of its own, so the parts only need joining. The bias holds the causal mask and the
        # padding. A part must not be called causal too, or the plugin may take it for the prompt's last rows.
        parts.append(stock(queries, key, value, scale, fsdpa_op, False, bias, None, **options))
        if htorch.utils.internal.is_lazy():
            # This ends the graph without waiting for the card, so that the compiler cannot join the parts again.
            htorch.core.mark_step()
    return torch.cat(parts, dim=1)


def rows_that_fit(bias: Any) -> int:
    """Halve the rows until they fit. Halving keeps a bucket's parts equal, so that they share one compiled kernel."""
    rows: int = bias.size(-2)
    bytes_in_a_row = bias.numel() // rows * bias.element_size()
    while rows > 1 and rows * bytes_in_a_row >= LIMIT:
        rows = (rows + 1) // 2
    return rows
