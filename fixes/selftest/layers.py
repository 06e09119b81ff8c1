"""What vLLM's and vllm-gaudi's layers need in order to be built and called outside an engine."""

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
    """The experts and weights that `module:Class.method` of vllm_gaudi.ops hands to the kernel."""
    module, _, path = site.partition(":")
    cls, _, name = path.partition(".")
    method = getattr(getattr(importlib.import_module(f"vllm_gaudi.ops.{module}"), cls), name)
    seen = []

    def kernel(x: torch.Tensor, experts: torch.Tensor, weights: torch.Tensor, **_: object) -> torch.Tensor:
        seen.append((experts, weights))
        return x

    method(SimpleNamespace(model_type=model_type), moe_layer(kernel, **declared), torch.ones(len(logits), 4), logits)
    return seen[0]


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
    }
    config = SimpleNamespace(dp_size=1, is_sequence_parallel=False)
    return SimpleNamespace(moe_op=kernel, moe_config=config, activation="silu", **plain_softmax | declared)
