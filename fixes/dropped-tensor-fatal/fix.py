"""Fail the start when a model's loader drops a checkpoint tensor that belongs to a layer in use."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from fixkit import PROFILES, Fix, Has, Mentions, Overlay, Stock

from .verdict import judge, listed

LOADER = "vllm.model_executor.model_loader.default_loader:DefaultModelLoader"
UTILS = "vllm.model_executor.models.utils"

Weights = Iterable[tuple[str, Any]]

FIX = Fix(
    order=152,
    profiles=PROFILES,
    # Without it, Laguna's healthy checkpoint would be refused for its router bias.
    needs=("moe-router-bias-load",),
    relies_on=(
        Mentions(f"{LOADER}.load_weights", "load_weights get_all_weights"),
        Has(f"{UTILS}:AutoWeightsLoader", "ignore_unexpected_prefixes _can_skip"),
        Has(f"{UTILS}:WeightsMapper", "apply_list"),
    ),
)


@FIX.wraps(f"{LOADER}.load_weights")
def account_for_every_tensor(stock: Stock, self: Any, model: Any, model_config: Any) -> Any:
    from vllm.config import get_current_vllm_config

    from .watch import Watch

    # A draft model takes a few tensors from its target's checkpoint, and is meant to leave the rest.
    if model_config.runner_type == "draft":
        return stock(self, model, model_config)

    watch = Watch()

    def load_weights(weights: Weights) -> Any:
        with watch:
            return model.load_weights(watch.follow(weights))

    result = stock(self, Overlay(model, load_weights=load_weights), model_config)
    expert_parallel = get_current_vllm_config().parallel_config.enable_expert_parallel
    verdict = judge(
        watch.read, watch.unread, expert_parallel=expert_parallel, kv_sharing=kv_sharing_layers(model_config)
    )
    if verdict.dropped:
        raise ValueError(
            f"Checkpoint tensors were dropped by the loader of {type(model).__name__}: {listed(verdict.dropped)}. "
            "The model would answer without them. Check that config.json belongs to these weights, and that this "
            "image supports the model. If they are not needed, add dropped-tensor-fatal to the service's fixes.skip."
        )
    if verdict.left_out:
        logging.getLogger("vllm.fleet_fixes").info("This rank loads nothing of %s.", listed(verdict.left_out))
    return result


def kv_sharing_layers(model_config: Any) -> range:
    """Return the numbers of the layers that read an earlier layer's cache, as the last ones of Gemma 4 E2B do."""
    config = model_config.hf_text_config
    if count := getattr(config, "num_kv_shared_layers", 0):
        return range(config.num_hidden_layers - count, config.num_hidden_layers)
    return range(0)


@FIX.wraps(f"{UTILS}:AutoWeightsLoader.load_weights")
def excuse_declared_skips(stock: Stock, self: Any, weights: Weights, *args: Any, **kwargs: Any) -> Any:
    """Excuse the tensors that a model names as unwanted.

    Its `ignore_unexpected_suffixes` do not count: a blanket such as `_bias` also covers tensors that matter.
    """
    from .watch import excuse

    mapper = kwargs.get("mapper")

    def is_unwanted(name: str) -> bool:
        return self._can_skip(name) or name.startswith(tuple(self.ignore_unexpected_prefixes))

    def checked() -> Iterator[tuple[str, Any]]:
        for name, tensor in weights:
            # A mapper gives no name at all for a tensor that it discards.
            if all(map(is_unwanted, mapper.apply_list([name]) if mapper else [name])):
                excuse(tensor)
            yield name, tensor

    return stock(self, checked(), *args, **kwargs)
