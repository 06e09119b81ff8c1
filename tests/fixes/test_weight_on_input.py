"""Tests that vllm-gaudi's patched mixture-of-experts layers honour `apply_router_weight_on_input`.

That setting says whether the router's weight multiplies an expert's input or its output.
"""

from types import SimpleNamespace

import pytest
import torch
from selftest.layers import moe_layer, through_a_squaring_expert
from test_moe_routing import SITES

pytestmark = [pytest.mark.upstream, pytest.mark.plugin, pytest.mark.usefixtures("fixed_engine")]


@pytest.mark.parametrize("site", [site for site in SITES if "mxfp4" not in site])
def test_the_weight_goes_where_the_layer_says(site):
    assert [through_a_squaring_expert(site, on_input=each) for each in (True, False)] == [9, 18]


def test_more_than_one_expert_a_token_is_refused():
    with pytest.raises(ValueError, match="only with one expert a token, not 2"):
        through_a_squaring_expert(SITES[0], on_input=True, top_k=2)


def test_it_compiles_as_one_graph():
    from vllm_gaudi.ops.hpu_fused_moe import HPUUnquantizedFusedMoEMethod

    declared = {"top_k": 1, "scoring_func": "sigmoid", "renormalize": False, "apply_router_weight_on_input": True}
    layer = moe_layer(lambda x, experts, weights, **_: x.square() * weights, **declared)
    method = SimpleNamespace(model_type="llama4")

    @torch.compile(backend="eager", fullgraph=True)
    def forward(tokens):
        return HPUUnquantizedFusedMoEMethod.apply_monolithic(method, layer, tokens, torch.zeros(1, 4))

    assert forward(torch.tensor([[6.0]])).tolist() == [[9]]
