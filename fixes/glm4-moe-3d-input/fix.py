"""Let GLM-4's mixture of experts take a batch of sequences, which is how the runner passes GLM-4.5V's tokens."""

from typing import Any

from fixkit import Fix, Stock

FIX = Fix(order=154)


@FIX.wraps("vllm.model_executor.models.glm4_moe:Glm4MoE.forward")
def on_flat_tokens(stock: Stock, self: Any, hidden_states: Any, *args: Any, **kwargs: Any) -> Any:
    return stock(self, hidden_states.flatten(0, -2), *args, **kwargs).view(hidden_states.shape)
