"""Tests the attention-query-split patch, which keeps the fused kernel's attention bias under 2**31 bytes.

Splitting the query rows must change no result.
"""

import importlib
import sys

import pytest
import torch
from selftest.kernel import RecordingKernel, bias_bytes

pytestmark = [pytest.mark.upstream, pytest.mark.plugin, pytest.mark.usefixtures("fixed_engine")]


@pytest.mark.parametrize(
    ("bucket", "calls"),
    [((1, 8192, 959), 1), ((1, 8192, 960), 2), ((1, 8192, 1984), 4), ((2, 4096, 992), 2), ((1, 2048, 1008), 1)],
    ids=["just under", "gemma", "gemma at 256K", "a batch", "laguna"],
)
def test_a_bias_is_split_only_from_the_limit_on(bucket, calls):
    sizes = bias_bytes(*bucket)
    assert len(sizes) == calls
    assert max(sizes) < 2**31


@pytest.mark.parametrize(("limit", "calls"), [(2 * 37 * 57 * 4, 2), (3000, 8), (1, 37)])
def test_the_split_result_equals_the_whole_one(monkeypatch, limit, calls):
    torch.manual_seed(0)
    query, key, value = torch.randn(2, 37, 4, 8), torch.randn(2, 57, 2, 8), torch.randn(2, 57, 2, 8)
    bias = torch.randn(2, 1, 37, 57) + torch.full((37, 57), -torch.inf).triu(21)
    whole = RecordingKernel().attend(query, key, value, bias)

    importlib.import_module("vllm_gaudi.extension.ops")
    monkeypatch.setattr(sys.modules["fleet_fix_attention_query_split"], "LIMIT", limit)
    kernel = RecordingKernel()
    torch.testing.assert_close(kernel.attend(query, key, value, bias), whole)
    assert len(kernel.bias_bytes) == calls


def test_a_prompt_without_a_bias_stays_causal():
    values = torch.arange(3.0).view(1, 3, 1, 1)
    result = RecordingKernel().attend(torch.zeros_like(values), torch.zeros_like(values), values, None)
    assert result.flatten().tolist() == pytest.approx([0, 0.5, 1])
