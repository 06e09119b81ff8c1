"""Builds vLLM's real scheduler and KV cache manager without a model, and queues requests on them."""

from collections.abc import Sequence
from typing import Any
from unittest.mock import MagicMock, patch

from selftest.runner import MAX_TOKENS


def make_scheduler(cache: Any, *, budget: int, slots: int, caching: bool = False, is_async: bool = False) -> Any:
    """Build a scheduler that runs at most `budget` tokens in a step, and `slots` requests at once."""
    from vllm.config import CacheConfig, DeviceConfig, SchedulerConfig, VllmConfig
    from vllm.v1.core.kv_cache_utils import resolve_kv_cache_block_sizes
    from vllm.v1.core.sched.async_scheduler import AsyncScheduler
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.core.single_type_kv_cache_manager import register_all_kvcache_specs

    config = VllmConfig(device_config=DeviceConfig("cpu"))
    config.scheduler_config = SchedulerConfig(
        max_model_len=MAX_TOKENS,
        is_encoder_decoder=False,
        max_num_batched_tokens=budget,
        max_num_seqs=slots,
        async_scheduling=is_async,
    )
    sizes = [group.kv_cache_spec.block_size for group in cache.kv_cache_groups]
    config.cache_config = CacheConfig(
        block_size=min(sizes),
        mamba_block_size=max(sizes),
        enable_prefix_caching=caching,
        mamba_cache_mode="align" if caching else "none",
    )
    config.cache_config.num_gpu_blocks = cache.num_blocks
    switched_off = "is_encoder_decoder is_diffusion enable_return_routed_experts is_multimodal_model uses_mrope"
    config.model_config = MagicMock(
        max_model_len=MAX_TOKENS, multimodal_config=None, **dict.fromkeys(switched_off.split(), False)
    )
    register_all_kvcache_specs(config)
    no_media, no_grammars = MagicMock(), MagicMock()
    no_media.supports_multimodal_inputs.return_value = no_grammars.should_advance.return_value = False
    with patch.object(VllmConfig, "use_v2_model_runner", False):
        return (AsyncScheduler if is_async else Scheduler)(
            config, cache, no_grammars, *resolve_kv_cache_block_sizes(cache, config), mm_registry=no_media
        )


def add_request(scheduler: Any, req_id: str, prompt: Sequence[int], tokens: int) -> Any:
    """Queue a greedy request for this many tokens."""
    from vllm.sampling_params import SamplingParams
    from vllm.utils.hashing import sha256
    from vllm.v1.core import kv_cache_utils
    from vllm.v1.request import Request

    if not hasattr(kv_cache_utils, "NONE_HASH"):
        kv_cache_utils.init_none_hash(sha256)
    hasher = kv_cache_utils.get_request_block_hasher(scheduler.hash_block_size, sha256)
    request = Request(req_id, list(prompt), SamplingParams(temperature=0, max_tokens=tokens), None, block_hasher=hasher)
    scheduler.add_request(request)
    return request
