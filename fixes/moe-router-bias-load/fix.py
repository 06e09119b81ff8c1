"""Load a router's correction bias from `mlp.experts.e_score_correction_bias`, which vLLM drops in silence."""

from collections.abc import Iterable, Iterator
from typing import Any

from fixkit import PROFILES, Fix, Has, Stock

EXPERTS = "vllm.model_executor.layers.fused_moe.routed_experts:RoutedExperts"
BIAS = "e_score_correction_bias"

FIX = Fix(order=151, profiles=PROFILES, relies_on=(Has(EXPERTS, BIAS),))


@FIX.wraps(f"{EXPERTS}.load_weights")
def with_router_bias(stock: Stock, self: Any, weights: Iterable[tuple[str, Any]]) -> Iterator[str]:
    bias = self.e_score_correction_bias
    loaded = []

    def expert_weights() -> Iterator[tuple[str, Any]]:
        for name, tensor in weights:
            if name != BIAS or bias is None:
                yield name, tensor
            elif tensor.shape != bias.shape:
                raise ValueError(
                    f"The checkpoint's {BIAS} has the shape {list(tensor.shape)}, but its config.json describes "
                    f"{len(bias)} experts. Check that both come from the same model."
                )
            else:
                # The router holds this same tensor, so it must be written in place.
                bias.data.copy_(tensor)
                loaded.append(name)

    yield from stock(self, expert_weights())
    yield from loaded
