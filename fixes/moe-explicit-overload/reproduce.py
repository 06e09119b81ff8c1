"""Shows the cause of the slowness that moe-explicit-overload fixes: PyTorch's overload search prints a tensor.

The kernel's overloads are declared here as vllm-gaudi's calls imply them, and PyTorch's own search runs on them.
"""

from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from selftest import reproduction

OVERLOADS = {
    "fused_weights": "",
    "fp8_fused_weights": "Tensor d_scale_hidden_states, Tensor[] d_scale_intermediate_hidden_states, {weights}",
    "fp8_fused_weights_dynamic": "Tensor d_scale_hidden_states, {weights}",
}


def declare(library: Any, called: list[str]) -> None:
    def add(name: str, scales: str) -> None:
        library.define(
            f"mixture_of_experts.{name}(Tensor hidden_states, Tensor expert_routing_table, Tensor router_weights, "
            f"Tensor[] w12, Tensor[] w3, {scales} bool permuted_weights, str activation, int experts_min, "
            "int experts_max) -> Tensor"
        )

        def kernel(tokens: torch.Tensor, *_: object) -> torch.Tensor:
            called.append(name)
            return tokens.clone()

        library.impl(f"mixture_of_experts.{name}", kernel, "CPU")

    # An overload with other types, as the real kernel has for scales that are numbers, comes first in the search.
    add("fp8_fused_weights_scalars", "float d_scale_hidden_states, float[] d_scale_w12, float[] d_scale_w3,")
    for name, scales in OVERLOADS.items():
        add(name, scales.format(weights="Tensor[] d_scale_w12, Tensor[] d_scale_w3,"))


CALLED = ["fp8_fused_weights_dynamic", "fp8_fused_weights"]


@reproduction(wrong=(CALLED, True), right=(CALLED, False), card_only=True)
def overloads_called_and_whether_a_tensor_was_printed() -> object:
    from vllm_gaudi.extension import ops

    called: list[str] = []
    library = torch.library.Library("hpu", "FRAGMENT")  # type: ignore[no-untyped-call]
    declare(library, called)
    tensor = torch.ones(2, 2)
    with (
        patch.object(ops, "get_config", lambda: SimpleNamespace(moe_chunk="", moe_token_boundary="")),
        patch.object(torch.ops.hpu, "cast_to_fp8_v2", lambda data, *_: (data,), create=True),
        patch("torch._tensor_str._str", return_value="") as printed,
    ):
        experts = ops.VllmMixtureOfExpertsOpFP8PerChannel(1, 1, 0, 0)
        for matrix in (*experts.w13_list, *experts.w2_list):
            matrix.weight = matrix.scale_inv_fp8 = tensor
        experts(tensor, tensor, tensor)
        experts.w13_input_scale = experts.w2_input_scale = tensor
        experts(tensor, tensor, tensor)
    return called, printed.called
