"""Let a dense Qwen3.5 run with tensor parallelism, by giving it the layer loop that vllm-gaudi gives the MoE models."""

from typing import Any

from fixkit import Fix, Mentions, Stock

PATCHES = "vllm_gaudi.v1.worker.hpu_model_runner:apply_model_specific_patches"

FIX = Fix(order=158, relies_on=(Mentions(PATCHES, "apply_hpu_qwen3_residual_fix"),))


@FIX.wraps(PATCHES)
def dense_too(stock: Stock, model_runner: Any) -> None:
    from vllm_gaudi.models.qwen3_next import apply_hpu_qwen3_residual_fix

    stock(model_runner)
    config = model_runner.vllm_config
    if config.model_config.hf_config.model_type == "qwen3_5" and config.parallel_config.tensor_parallel_size > 1:
        apply_hpu_qwen3_residual_fix(model_runner.model)
