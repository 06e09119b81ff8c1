"""Builds and calls single layers of vLLM and vllm-gaudi outside an engine, chiefly the mixture-of-experts routing."""

import functools
import importlib
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import torch


def vllm_config() -> AbstractContextManager[object]:
    from vllm.config import set_current_vllm_config

    context: AbstractContextManager[object] = set_current_vllm_config(_config())
    return context


@functools.cache
def _config() -> Any:
    from vllm.config import DeviceConfig, VllmConfig

    return VllmConfig(device_config=DeviceConfig("cpu"))


def route(site: str, logits: torch.Tensor, *, model_type: str = "laguna", **declared: Any) -> tuple[Any, Any]:
    """Return the experts and weights that `site`, a `module:Class.method` of vllm_gaudi.ops, hands to the kernel."""
    seen = []

    def kernel(x: torch.Tensor, experts: torch.Tensor, weights: torch.Tensor, **_: object) -> torch.Tensor:
        seen.append((experts, weights))
        return x

    layer = moe_layer(kernel, **declared)
    _method(site)(SimpleNamespace(model_type=model_type), layer, torch.ones(len(logits), 4), logits)
    return seen[0]


def through_a_squaring_expert(site: str, *, on_input: bool, top_k: int = 1) -> float:
    """Pass the number 6 through a layer whose router gives a weight of one half to an expert that squares."""

    def kernel(x: torch.Tensor, experts: torch.Tensor, weights: torch.Tensor, **_: object) -> torch.Tensor:
        return x.square() * weights

    def router(**_: object) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.full((1, 1), 0.5), torch.zeros(1, 1)

    layer = moe_layer(kernel, top_k=top_k, custom_routing_function=router, apply_router_weight_on_input=on_input)
    return float(_method(site)(SimpleNamespace(model_type="llama4"), layer, torch.full((1, 1), 6.0), torch.zeros(1, 4)))


def _method(site: str) -> Any:
    module, _, path = site.partition(":")
    cls, _, name = path.partition(".")
    return getattr(getattr(importlib.import_module(f"vllm_gaudi.ops.{module}"), cls), name)


def moe_layer(kernel: Any, **declared: Any) -> SimpleNamespace:
    plain_softmax = {
        "top_k": 2,
        "scoring_func": "softmax",
        "renormalize": True,
        "routed_scaling_factor": 1.0,
        "e_score_correction_bias": None,
        "custom_routing_function": None,
        "use_grouped_topk": False,
        "topk_group": None,
        "num_expert_group": None,
        "apply_router_weight_on_input": False,
    }
    config = SimpleNamespace(dp_size=1, is_sequence_parallel=False)
    return SimpleNamespace(moe_op=kernel, moe_config=config, activation="silu", **plain_softmax | declared)
