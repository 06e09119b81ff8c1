"""Merge image embeddings by row number: a broadcast masked_scatter_ is reported to fail graph compilation."""

from types import ModuleType
from typing import Any

from fixkit import PROFILES, Fix, Mentions, Stock, Takes

UTILS = "vllm_gaudi.models.utils"

FIX = Fix(
    order=160,
    profiles=PROFILES,
    relies_on=(
        Mentions(f"{UTILS}:_merge_multimodal_embeddings", "index_copy_"),
        Takes("vllm.model_executor.models.utils:_flatten_embeddings", "embeddings"),
    ),
)


@FIX.wraps(f"{UTILS}:_merge_multimodal_embeddings")
def by_row_number(stock: Stock, inputs_embeds: Any, multimodal_embeddings: Any, is_multimodal: Any) -> Any:
    import torch
    from vllm.model_executor.models.utils import _flatten_embeddings

    if len(multimodal_embeddings) == 0 or is_multimodal.dtype != torch.bool:
        return stock(inputs_embeds, multimodal_embeddings, is_multimodal)
    embeddings = _flatten_embeddings(multimodal_embeddings).to(inputs_embeds.dtype)
    rows = is_multimodal.cpu().flatten().nonzero().flatten()
    # Upstream drops a surplus in silence, which would show the model the wrong parts of its images.
    if len(rows) != len(embeddings):
        raise ValueError(f"Cannot put {len(embeddings)} multimodal embeddings in {len(rows)} placeholders")
    return stock(inputs_embeds, [embeddings], rows.to(inputs_embeds.device))


@FIX.on_import(UTILS)
def install_in_vllm(module: ModuleType) -> None:
    # The module's last line has already given vLLM the unwrapped function.
    from vllm.model_executor.models import utils

    utils._merge_multimodal_embeddings = module._merge_multimodal_embeddings
