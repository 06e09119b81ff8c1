"""Builds vllm-gaudi's real HPUModelRunner on a CPU, with a fake model and without calling its constructor."""

from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy
import torch

VOCAB = 64
BLOCK = 16
MAX_REQUESTS = 8
MAX_TOKENS = 512


class CountingModel:
    """Fakes a model that counts: the logits after token t are row t of `table`, which favours t + 1."""

    def __init__(self, *, flat: bool) -> None:
        self.table = 5.0 * torch.eye(VOCAB).roll(1, dims=1)
        self.flat = flat
        self.inputs: list[list[int]] = []

    def forward(self, input_ids: torch.Tensor, **_: object) -> torch.Tensor:
        self.inputs.append([token for token in input_ids.flatten().tolist() if token >= 0])
        hidden = torch.eye(VOCAB)[input_ids.clamp(min=0)]
        return hidden.view(-1, VOCAB) if self.flat else hidden

    def compute_logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden @ self.table


class PowersOfTwo:
    """Fakes the bucketing manager. It pads sizes to powers of two, so that batches have padding as real ones do."""

    def find_prompt_bucket(self, batch: int, length: int, blocks: int) -> tuple[int, int, int]:
        return _padded(batch), _padded(length), blocks

    def find_decode_bucket(self, batch: int, blocks: int, seek: bool = False) -> tuple[int, int, int]:
        return _padded(batch), 1, blocks


def _padded(size: int) -> int:
    return 1 << (int(size) - 1).bit_length()


def make_runner(model: CountingModel, *, is_async: bool, merged: bool) -> Any:
    import vllm_gaudi.patches
    from vllm.v1.sample.sampler import Sampler
    from vllm_gaudi.v1.worker import hpu_model_runner as upstream

    # Patch vLLM's sampler as loading vllm-gaudi would.
    vllm_gaudi.patches._patch_batched_count_greater_than()
    vllm_gaudi.patches._patch_gather_logprobs()
    upstream.get_pp_group = lambda: SimpleNamespace(is_last_rank=True)
    upstream.set_forward_context = MagicMock()

    cpu = torch.device("cpu")
    runner = object.__new__(upstream.HPUModelRunner)
    model_config = SimpleNamespace(dtype=torch.float32, quantization=None, hf_config=None)
    positions = torch.zeros(MAX_TOKENS, dtype=torch.int64)
    switched_off = (
        "speculative_config lora_config uses_mrope supports_mm_inputs is_pooling_model is_driver_worker debug_fwd "
        "use_aux_hidden_state_outputs use_structured_output use_contiguous_pa use_hpu_graph num_mamba_like_layers "
        "interleaved_sliding_window model_has_chunked_attention _compact_gdn_group_ids pin_memory "
        "inc_initialized_successfully"
    )
    vars(runner).update(
        dict.fromkeys(switched_off.split(), False),
        model=model,
        device=cpu,
        dtype=torch.float32,
        sampler=Sampler(),
        requests={},
        input_batch=upstream.InputBatch(
            max_num_reqs=MAX_REQUESTS,
            max_model_len=MAX_TOKENS,
            max_num_batched_tokens=MAX_TOKENS,
            device=cpu,
            pin_memory=False,
            vocab_size=VOCAB,
            block_sizes=[BLOCK],
            kernel_block_sizes=[BLOCK],
        ),
        vllm_config=SimpleNamespace(speculative_config=None, model_config=model_config),
        model_config=model_config,
        use_async_scheduling=is_async,
        use_merged_prefill=merged,
        use_prefix_caching=True,
        block_size=BLOCK,
        attn_block_size=BLOCK,
        max_model_len=MAX_TOKENS,
        max_num_tokens=MAX_TOKENS,
        max_num_reqs=MAX_REQUESTS,
        max_prefill_batch_size=4,
        logits_rounding=1,
        bucketing_manager=PowersOfTwo(),
        input_ids_cpu=torch.zeros(MAX_TOKENS, dtype=torch.int32),
        input_ids_hpu=torch.zeros(MAX_TOKENS, dtype=torch.int32),
        positions_cpu=positions,
        positions_np=positions.numpy(),
        arange_np=numpy.arange(MAX_TOKENS),
        kv_caches=[],
        seen_configs=set(),
        profiler=MagicMock(enabled=False),
        async_output_copy_stream=MagicMock(),
        get_dp_padding=lambda size: 0,
        _resolve_block=lambda block: block,
        _use_graphs=lambda *_: False,
        _PAD_SLOT_ID=-1,
        _PAD_BLOCK_ID=-1,
    )
    return runner
