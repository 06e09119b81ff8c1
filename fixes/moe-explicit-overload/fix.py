"""Call the FP8 mixture-of-experts kernel by the name of its overload, which avoids a wait for the card in each layer.

PyTorch's own search for the overload prints a tensor into an error text, and printing waits for the card.
"""

import functools
from typing import Any

from fixkit import PROFILES, Fix, Mentions, Stock

FORWARD = "vllm_gaudi.extension.ops:VllmMixtureOfExpertsOpFP8PerChannel.forward"

FIX = Fix(
    order=155,
    profiles=PROFILES,
    needed_unless=Mentions(FORWARD, "fp8_fused_weights_dynamic"),
    relies_on=(Mentions(FORWARD, "mixture_of_experts w13_input_scale"),),
)


@FIX.wraps(FORWARD)
def by_name(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    # The compiler searches once, as it traces, and on tensors that have no contents to wait for.
    if torch.compiler.is_compiling():
        return stock(self, *args, **kwargs)
    with redirection("fp8_fused_weights_dynamic" if self.w13_input_scale is None else "fp8_fused_weights"):
        return stock(self, *args, **kwargs)


@functools.cache
def redirection(name: str) -> Any:
    """Return a context in which a call to the kernel goes to this overload. If there is none, PyTorch searches."""
    import torch

    kernel = torch.ops.hpu.mixture_of_experts
    overload = getattr(kernel, name, kernel)

    class Redirection(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return (overload if func is kernel else func)(*args, **(kwargs or {}))

    return Redirection()
