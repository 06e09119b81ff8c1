"""Apply the MoE router's weight to an expert's input, not its output, in layers that ask for it, such as Llama 4's."""

from typing import Any

from fixkit import Fix, Has, Mentions, Overlay, Stock

OPS = "vllm_gaudi.ops"
SITES = (
    f"{OPS}.hpu_fused_moe:HPUUnquantizedFusedMoEMethod.apply_monolithic",
    f"{OPS}.hpu_fused_moe:HPUUnquantizedFusedMoEMethod.forward_oot",
    f"{OPS}.hpu_fp8:HPUFp8MoEMethod.apply_monolithic",
    f"{OPS}.hpu_compressed_tensors:HPUCompressedTensorsW8A8Fp8MoEMethod.apply_monolithic",
    f"{OPS}.hpu_compressed_tensors:HPUCompressedTensorsWNA16MoEMethod.apply_monolithic",
)

FIX = Fix(
    order=153,
    # Applied on top of an upstream repair, this one would be harmless: it would be given weights of 1.
    relies_on=(
        *(Mentions(site, "moe_op") for site in SITES),
        Has("vllm.model_executor.layers.fused_moe.routed_experts:RoutedExperts", "apply_router_weight_on_input top_k"),
    ),
)


@FIX.wraps(*SITES)
def weigh_the_input(stock: Stock, self: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    if not layer.apply_router_weight_on_input:
        return stock(self, layer, *args, **kwargs)
    if layer.top_k != 1:
        raise ValueError(f"The router's weight can go on the input only with one expert a token, not {layer.top_k}")

    def experts(tokens: Any, chosen: Any, weights: Any, *args: Any, **kwargs: Any) -> Any:
        # An expert is not linear, so this differs from the kernel's weighing of its output.
        return layer.moe_op(tokens * weights, chosen, weights.new_ones(weights.shape), *args, **kwargs)

    return stock(self, Overlay(layer, moe_op=experts), *args, **kwargs)
