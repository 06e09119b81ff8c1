"""Make vllm-gaudi choose a mixture's experts by the layer's own scoring function and bias, as Laguna needs.

Unpatched, it routes every layer without expert groups by a renormalised softmax.
"""

from typing import Any

from fixkit import PROFILES, Fix, Has, Mentions, Overlay, Stock

OPS = "vllm_gaudi.ops"
SITES = (
    f"{OPS}.hpu_fused_moe:HPUUnquantizedFusedMoEMethod.apply_monolithic",
    f"{OPS}.hpu_fused_moe:HPUUnquantizedFusedMoEMethod.forward_oot",
    f"{OPS}.hpu_fp8:HPUFp8MoEMethod.apply_monolithic",
    f"{OPS}.hpu_compressed_tensors:HPUCompressedTensorsW8A8Fp8MoEMethod.apply_monolithic",
    f"{OPS}.hpu_compressed_tensors:HPUCompressedTensorsWNA16MoEMethod.apply_monolithic",
    f"{OPS}.hpu_mxfp4:HPUGptOssMxfp4MoEMethod.apply_monolithic",
)

FIX = Fix(
    order=150,
    profiles=PROFILES,
    relies_on=(
        *(Mentions(site, "custom_routing_function") for site in SITES),
        Has(
            "vllm.model_executor.layers.fused_moe.routed_experts:RoutedExperts",
            "top_k use_grouped_topk custom_routing_function scoring_func e_score_correction_bias renormalize "
            "routed_scaling_factor",
        ),
    ),
)


class Router:
    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def select_experts(self, hidden_states: Any, router_logits: Any) -> tuple[Any, Any]:
        layer = self.layer
        if layer.scoring_func == "sigmoid":
            scores = router_logits.float().sigmoid()
        elif layer.scoring_func == "softmax":
            scores = router_logits.float().softmax(dim=-1)
        else:
            raise ValueError(f"Cannot route experts with the scoring function {layer.scoring_func!r}")
        # The bias decides which experts are chosen, and has no part in their weights.
        bias = layer.e_score_correction_bias
        experts = (scores if bias is None else scores + bias.float()).topk(layer.top_k, dim=-1).indices
        weights = scores.gather(-1, experts)
        if layer.renormalize:
            weights = weights / weights.sum(dim=-1, keepdim=True)
        # The layer's factor, never the model's: Laguna's layers hold 1.0, and their runner scales the output.
        return weights * layer.routed_scaling_factor, experts.int()

    def __call__(self, hidden_states: Any, gating_output: Any, topk: int, renormalize: bool) -> tuple[Any, Any]:
        return self.select_experts(hidden_states, gating_output)


def is_routed_wrongly(layer: Any) -> bool:
    if layer.use_grouped_topk or getattr(layer, "custom_routing_function", None) is not None:
        return False
    is_plain = layer.scoring_func == "softmax" and layer.e_score_correction_bias is None
    return not (is_plain and layer.renormalize and layer.routed_scaling_factor == 1.0)


@FIX.wraps(*SITES)
def as_custom_routing(stock: Stock, self: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(self, "model_type", None) != "gpt_oss" and is_routed_wrongly(layer):
        # Every site has a branch for custom routing. The MXFP4 one asks for `router`, which layers no longer have.
        router = Router(layer)
        layer = Overlay(layer, custom_routing_function=router, router=router)
    return stock(self, layer, *args, **kwargs)


@FIX.wraps(f"{OPS}.hpu_fused_moe:select_experts_from_routed")
def by_our_router(stock: Stock, layer: Any, hidden_states: Any, router_logits: Any, *args: Any, **kwargs: Any) -> Any:
    # Directly, because the vLLM helper that upstream would go through differs between releases.
    if isinstance(router := getattr(layer, "custom_routing_function", None), Router):
        return router.select_experts(hidden_states, router_logits)
    return stock(layer, hidden_states, router_logits, *args, **kwargs)
