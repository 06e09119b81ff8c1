"""Let MiniMax-M2 load on vllm-gaudi v0.26.0, whose loader calls a method that vLLM 0.26.0 has made a function."""

from typing import Any

from fixkit import Fix, Mentions, Stock

MAPPING = "vllm_gaudi.models.minimax_m2:HpuMiniMaxM2Model.get_expert_mapping"

FIX = Fix(order=156, profiles=("v0.26.0",), needed_if=Mentions(MAPPING, "make_expert_params_mapping"))


@FIX.wraps(MAPPING)
def by_the_function(stock: Stock, self: Any) -> Any:
    from vllm.model_executor.layers.fused_moe import fused_moe_make_expert_params_mapping

    return fused_moe_make_expert_params_mapping(self, "w1", "w2", "w3", self.config.num_local_experts)
