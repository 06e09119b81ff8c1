"""Loads made-up weights into a tiny model through vLLM's real loaders, for tests of our weight-loading patches.

The model has two layers, and its parameters are named as in the Laguna model.
"""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from selftest.layers import vllm_config
from torch import nn

BIAS = "model.layers.0.experts.e_score_correction_bias"
EXPERTS = 4


def experts() -> Any:
    """Build vLLM's real `RoutedExperts` layer without its constructor. It has a router bias, and no experts to load."""
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

    layer: Any = nn.Module()
    layer.__class__ = RoutedExperts
    layer.e_score_correction_bias = nn.Parameter(torch.zeros(EXPERTS), requires_grad=False)
    layer.layer_name, layer.moe_config = "experts", SimpleNamespace(hidden_dim_unpadded=2)
    layer.get_expert_mapping = lambda **_: []
    return layer


class Model(nn.Module):
    def __init__(self, mapper: Any = None, **declared: Any) -> None:
        """`declared` are the model's arguments to `AutoWeightsLoader`."""
        super().__init__()
        layers = (nn.ModuleDict({"proj": nn.Linear(2, 2, bias=False), "experts": experts()}) for _ in range(2))
        self.model = nn.ModuleDict({"layers": nn.ModuleList(layers)})
        self.mapper, self.declared = mapper, declared

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> Any:
        from vllm.model_executor.models.utils import AutoWeightsLoader

        return AutoWeightsLoader(self, **self.declared).load_weights(weights, mapper=self.mapper)


def load(
    extra: Mapping[str, torch.Tensor], model: nn.Module | None = None, *, runner: str = "generate", **config: Any
) -> nn.Module:
    """Load each layer's projection and the `extra` tensors, and return the model. `config` is its config.json."""
    from vllm.config import LoadConfig
    from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

    model = model or Model()
    tensors = {f"model.layers.{layer}.proj.weight": torch.ones(2, 2) for layer in range(2)} | dict(extra)
    loader = DefaultModelLoader(LoadConfig(model_loader_extra_config={"enable_weights_track": False}))
    loader.get_all_weights = lambda *_: iter(sorted(tensors.items()))
    model_config = SimpleNamespace(
        quantization=None, is_moe=False, runner_type=runner, hf_text_config=SimpleNamespace(**config)
    )
    with vllm_config():
        loader.load_weights(model, model_config)
    return model
