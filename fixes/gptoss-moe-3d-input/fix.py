"""Flatten the input of gpt-oss's mixture of experts, which otherwise cuts each sequence to `hidden_size` tokens."""

from typing import Any

from fixkit import Fix, Stock

FIX = Fix(order=157)


@FIX.wraps("vllm.model_executor.models.gpt_oss:MLPBlock.forward")
def on_flat_tokens(stock: Stock, self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    return stock(self, x.flatten(0, -2), *args, **kwargs).view(x.shape)
