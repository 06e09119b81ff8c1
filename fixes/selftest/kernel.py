"""Runs the plugin's prompt attention over a stand-in for Intel's fused kernel, which records its biases."""

from typing import Any
from unittest.mock import patch

import torch


class RecordingKernel:
    def __init__(self) -> None:
        self.bias_bytes: list[int] = []

    def apply(
        self, query: Any, key: Any, value: Any, bias: Any, dropout: float, is_causal: bool, scale: float, *_: object
    ) -> torch.Tensor:
        self.bias_bytes.append(0 if bias is None else bias.nbytes)
        return torch.nn.functional.scaled_dot_product_attention(
            query, key, value, bias, is_causal=is_causal, scale=scale, enable_gqa=True
        )

    def attend(self, query: Any, key: Any, value: Any, bias: Any) -> Any:
        """Call it as a layer does. The first three tensors are (batch, tokens, heads, head size)."""
        from vllm_gaudi.extension import ops, utils

        with patch.object(ops, "get_config"), patch.object(utils, "SlicedFusedSDPA") as sliced:
            sliced().enable_slicing = False
            return ops.prompt_attention(
                impl="fsdpa_impl",
                query=query,
                key=key,
                value=value,
                scale=0.5,
                is_causal=True,
                attn_bias=bias,
                valid_seq_lengths=torch.full((len(query),), query.size(1)),
                fsdpa_op=utils.ModuleFusedSDPA(self),
            )


def bias_bytes(batch: int, rows: int, blocks: int) -> list[int]:
    """Return the size of each bias that the kernel gets for a prompt bucket. Meta tensors take no memory."""

    def tensor(*shape: int) -> torch.Tensor:
        return torch.empty(batch, *shape, dtype=torch.bfloat16, device="meta")

    kernel, keys = RecordingKernel(), blocks * 128 + rows
    query = tensor(rows, 8, 512)
    result = kernel.attend(query, tensor(keys, 1, 512), tensor(keys, 1, 512), tensor(1, rows, keys))
    assert result.shape == query.shape
    return kernel.bias_bytes
