"""Tests the patched vllm-gaudi's attention sinks against the definition: one more logit, with no value, per softmax."""

import sys

import pytest
import torch
from selftest.kernel import RecordingKernel, paged_attention

pytestmark = [pytest.mark.upstream, pytest.mark.plugin, pytest.mark.usefixtures("fixed_engine")]

HEADS = 4


def by_definition(query, keys, values, sinks):
    """Attend from one token, with tensors of (heads, head size) and (tokens, KV heads, head size)."""
    keys, values = (each.repeat_interleave(HEADS // each.size(1), dim=1) for each in (keys, values))
    scores = torch.cat([0.5 * (query * keys).sum(-1), sinks[None]])
    return (scores.softmax(0)[:-1, :, None] * values).sum(0)


@pytest.mark.parametrize("kv_heads", [2, HEADS])
def test_decoding_sequences_of_unequal_lengths(kv_heads):
    torch.manual_seed(0)
    keys, values = ([torch.randn(length, kv_heads, 8) for length in (1, 4, 5, 23)] for _ in range(2))
    query, sinks = torch.randn(4, HEADS, 8), 2 * torch.randn(HEADS)
    wanted = torch.stack([by_definition(*each, sinks) for each in zip(query, keys, values, strict=True)])
    torch.testing.assert_close(paged_attention(query, keys, values, sinks, block_size=4), wanted)


@pytest.mark.parametrize(("context", "size"), [(0, 8), (0, 64), (3, 64)])
def test_a_prompt_with_the_kernels_causal_mask_or_after_a_context(context, size):
    torch.manual_seed(0)
    query, sinks = torch.randn(2, 5, HEADS, size), 2 * torch.randn(HEADS)
    keys, values = torch.randn(2, 2, context + 5, 2, size)
    bias = torch.full((2, 1, 5, context + 5), -torch.inf).triu(context + 1) if context else None
    result = RecordingKernel().attend(query, keys, values, bias, sinks)
    for row, at in torch.cartesian_prod(torch.arange(2), torch.arange(5)):
        seen = slice(context + at + 1)
        torch.testing.assert_close(
            result[row, at], by_definition(query[row, at], keys[row, seen], values[row, seen], sinks)
        )


def test_the_sinks_column_counts_towards_the_kernels_limit_on_a_bias(monkeypatch):
    kernel, tensor, bias = RecordingKernel(), torch.ones(1, 4, HEADS, 8), torch.zeros(1, 1, 4, 4)
    kernel.attend(tensor, tensor, tensor, bias)
    monkeypatch.setattr(sys.modules["fleet_fix_attention_query_split"], "LIMIT", bias.nbytes + 1)
    kernel.attend(tensor, tensor, tensor, bias, torch.zeros(HEADS))
    assert kernel.bias_bytes == [64, 40, 40]
