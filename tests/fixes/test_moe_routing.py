"""Tests that each patched mixture-of-experts method of vllm-gaudi picks the same experts and weights as vLLM does."""

import itertools
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from selftest.layers import moe_layer, route

pytestmark = [pytest.mark.upstream, pytest.mark.plugin, pytest.mark.usefixtures("fixed_engine")]

SITES = [
    "hpu_fused_moe:HPUUnquantizedFusedMoEMethod.apply_monolithic",
    "hpu_fused_moe:HPUUnquantizedFusedMoEMethod.forward_oot",
    "hpu_fp8:HPUFp8MoEMethod.apply_monolithic",
    "hpu_compressed_tensors:HPUCompressedTensorsW8A8Fp8MoEMethod.apply_monolithic",
    "hpu_compressed_tensors:HPUCompressedTensorsWNA16MoEMethod.apply_monolithic",
    "hpu_mxfp4:HPUGptOssMxfp4MoEMethod.apply_monolithic",
]


def reference(logits, top_k, **declared):
    from vllm.model_executor.layers.fused_moe.router import fused_topk_bias_router as router

    # Claiming ROCm's kernels, for a layer that they cannot serve, is the way to the function's pure-torch tail.
    with (
        patch.object(router.rocm_aiter_ops, "is_fused_moe_enabled", return_value=True),
        patch.object(router, "_aiter_get_num_expert_group", return_value=1_000),
    ):
        weights, experts = router.fused_topk_bias(logits, logits, topk=top_k, **declared)
    return experts, weights


def dense(experts, weights):
    return torch.zeros(len(experts), 256).scatter(1, experts.long(), weights)


@pytest.mark.parametrize("site", SITES)
def test_routing_equals_the_reference_over_random_inputs(site):
    torch.manual_seed(0)
    options = itertools.product(["sigmoid", "softmax"], [False, True], [False, True], [1.0, 2.5], [1, 10])
    for scoring, biased, renormalize, scale, top_k in options:
        logits = torch.randn(17, 256) * 2
        declared = {
            "top_k": top_k,
            "scoring_func": scoring,
            "e_score_correction_bias": torch.randn(256) / 4 if biased else None,
            "renormalize": renormalize,
            "routed_scaling_factor": scale,
        }
        experts, weights = route(site, logits, **declared)
        assert experts.dtype == (torch.int32 if "mxfp4" in site else torch.int64)
        torch.testing.assert_close(dense(experts, weights), dense(*reference(logits, **declared)))


def test_bfloat16_logits_are_scored_in_fp32():
    # In bfloat16 all three sigmoids round to 1.
    experts, _ = route(SITES[0], torch.tensor([[8.0, 10.0, 9.0]]).bfloat16(), scoring_func="sigmoid")
    assert experts.tolist() == [[1, 2]]


def test_an_unknown_scoring_function_is_rejected():
    with pytest.raises(ValueError, match="sqrtsoftplus"):
        route(SITES[0], torch.zeros(1, 4), scoring_func="sqrtsoftplus")


def test_gpt_oss_and_custom_routing_are_left_alone():
    logits, bias = torch.tensor([[2.0, 1.0, 0.0, -1.0]]), torch.tensor([0.0, 0.0, 5.0, 5.0])
    experts, _ = route(SITES[0], logits, model_type="gpt_oss", e_score_correction_bias=bias)
    assert experts.tolist() == [[0, 1]]

    def custom(**_):
        return torch.ones(1, 2), torch.tensor([[3, 0]])

    experts, _ = route(SITES[0], logits, scoring_func="sigmoid", custom_routing_function=custom)
    assert experts.tolist() == [[3, 0]]


def test_routing_compiles_as_one_graph():
    from vllm_gaudi.ops.hpu_fused_moe import HPUUnquantizedFusedMoEMethod

    layer = moe_layer(lambda x, experts, weights, **_: experts.float(), scoring_func="sigmoid")
    method = SimpleNamespace(model_type="laguna")

    @torch.compile(backend="eager", fullgraph=True)
    def forward(logits):
        return HPUUnquantizedFusedMoEMethod.apply_monolithic(method, layer, torch.ones(1, 2), logits)

    assert forward(torch.tensor([[0.0, 3.0, 1.0, 2.0]])).tolist() == [[1, 3]]
