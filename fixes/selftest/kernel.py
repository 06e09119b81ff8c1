"""Runs vllm-gaudi's prompt attention and paged attention on a CPU.

A fake of Intel's fused kernel records the size of each bias that it gets, and ignores attention sinks.
"""

from collections.abc import Sequence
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

    def attend(self, query: Any, key: Any, value: Any, bias: Any, sinks: Any = None) -> Any:
        """Run prompt attention on this kernel. The first three tensors are (batch, tokens, heads, head size)."""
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
                sinks=sinks,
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


def paged_attention(query: Any, keys: Sequence[Any], values: Sequence[Any], sinks: Any, block_size: int) -> Any:
    """Decode one token of each sequence, in a batch that is padded by a block.

    `query` is (batch, heads, head size), and each sequence's keys and values are (tokens, heads, head size).
    """
    from vllm_gaudi.extension import ops

    def cache(sequences: Sequence[Any]) -> Any:
        blocks = [block for each in (*sequences, sequences[0][:1]) for block in each.split(block_size)]
        return torch.cat([torch.nn.functional.pad(block, (0, 0, 0, 0, 0, block_size - len(block))) for block in blocks])

    owners = [(row, len(block)) for row, each in enumerate(keys) for block in each.split(block_size)]
    rows, usage = torch.tensor([*owners, (len(keys), 1)]).unbind(-1)
    products = dict.fromkeys(
        ("matmul_qk_op", "matmul_av_op", "batch2block_matmul_op", "block2batch_matmul_op"), torch.matmul
    )
    fetches = dict.fromkeys(("keys_fetch_func", "values_fetch_func"), lambda cache, **_: cache)
    with patch.object(ops, "get_config") as config, patch.object(ops, "get_kv_fetch_extra_args", dict):
        config().fp32_softmax = config().fused_block_softmax = config().fused_block_softmax_adjustment = False
        return ops.flat_pa(
            query=query.flatten(1).unsqueeze(1),
            key_cache=cache(keys),
            value_cache=cache(values),
            block_list=None,
            block_mapping=torch.eye(len(keys) + 1)[rows, :-1],
            block_bias=torch.where(torch.arange(block_size) < usage[:, None], 0.0, -torch.inf),
            block_groups=rows,
            block_size=block_size,
            scale=0.5,
            sinks=sinks,
            **dict.fromkeys(("position_bias", "k_scales", "v_scales")) | products | fetches,
        )
