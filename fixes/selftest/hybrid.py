"""Runs a fake Gated DeltaNet hybrid model on a CPU, with vLLM's real scheduler and vllm-gaudi's runner and caches."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import torch
from selftest.cpu import hpu_is_cpu
from selftest.runner import BLOCK, MAX_TOKENS, VOCAB, CountingModel, make_runner
from selftest.scheduler import add_request, make_scheduler

KV_BLOCK = 2 * BLOCK
BLOCKS = 24
SLOTS = 4
ATTENTION = "layers.2.attn"
RECURRENT = ("layers.0.gdn", "layers.1.gdn")
PRIME = 65_521


def history(prompt: Sequence[int], count: int) -> list[int]:
    """Return the tokens with which the stand-in model should answer, worked out with no cache."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(_folded(0, tokens) % VOCAB)
    return tokens[len(prompt) :]


def _folded(state: int, tokens: Sequence[int]) -> int:
    for token in tokens:
        state = (state * 31 + token + 1) % PRIME
    return state


class RecurrentModel(CountingModel):
    """Fakes a recurrent model, whose state is a hash of every token so far and decides the next token.

    It addresses the caches as real layers do.
    """

    def __init__(self) -> None:
        super().__init__(flat=False)
        self.table = torch.eye(VOCAB)
        self.config = SimpleNamespace(architectures=[])
        self.layers = {name: SimpleNamespace() for name in (*RECURRENT, ATTENTION)}
        self.starts: list[int] = []  # the position at which each chunk of a prompt starts
        self.slots: list[list[int]] = []  # the attention slots that each call writes

    def forward(self, input_ids: torch.Tensor, **inputs: Any) -> torch.Tensor:
        metadata = inputs["attn_metadata"]
        self.slots.append(metadata.slot_mapping.flatten().tolist())
        if metadata.is_prompt:
            self.starts.append(int(metadata.context_lens_tensor[0]))
        for half in self.layers[ATTENTION].kv_cache[:2]:
            blocks = half.unflatten(0, (-1, BLOCK))
            assert blocks[metadata.slot_mapping // BLOCK].eq(blocks[metadata.slot_mapping // BLOCK].sign()).all()
            half[metadata.slot_mapping] = 1

        hidden = torch.zeros(*input_ids.shape, VOCAB)
        for row, padded in enumerate(input_ids.tolist()):
            tokens = [token for token in padded if token >= 0]
            continues = int(metadata.has_initial_states_p[row]) if metadata.is_prompt else 1
            states = set()
            for group, name in enumerate(RECURRENT):
                slot = metadata.load_indices_tensor[group, row]
                conv, ssm = self.layers[name].kv_cache
                # Each layer keeps its state in a form of its own, and in both tensors, so that any mix-up shows.
                before = (ssm[slot, -1] - group) * continues + conv[slot, -1] * 256 * continues
                high, low = divmod(after := _folded(int(before), tokens), 256)
                conv[slot], ssm[slot] = high, low + group
                states.add(after)
            hidden[row, :, sum(states) % VOCAB] = 1
        return hidden


class HybridEngine:
    def __init__(
        self, *, caching: bool = True, budget: int = 128, prompts_in_a_batch: int = 1, is_async: bool = False
    ) -> None:
        self.model = RecurrentModel()
        self.cache = _cache_config(caching)
        self.scheduler = make_scheduler(self.cache, budget=budget, caching=caching, slots=SLOTS, is_async=is_async)
        # Reset the configured block size, as vllm-gaudi does after the scheduler is built.
        self.scheduler.cache_config.block_size = BLOCK
        self.runner = _runner(self.model, self.scheduler.cache_config, is_async)
        self.runner.max_prefill_batch_size = prompts_in_a_batch
        self._ids = map(str, itertools.count())
        self.initialize()

    def initialize(self) -> None:
        self.runner.kv_caches = []
        with _on_the_cpu(), patch.object(_upstream(), "prepare_kernel_block_sizes") as kernel_block_sizes:
            kernel_block_sizes.return_value = [*(self.cache.kv_cache_groups[0].kv_cache_spec.block_size,) * 2, BLOCK]
            self.runner.initialize_kv_cache(self.cache)

    def complete(self, *prompts: Sequence[int], tokens: int = 1) -> list[list[int]]:
        """Run the prompts together, and return their answers."""
        requests = [add_request(self.scheduler, next(self._ids), prompt, tokens) for prompt in prompts]
        for _ in range(10_000):
            if not self.scheduler.has_requests():
                return [list(request.output_token_ids) for request in requests]
            step = self.scheduler.schedule()
            with _on_the_cpu():
                output = self.runner.execute_model(step) or self.runner.sample_tokens(None)
            self.scheduler.update_from_output(step, getattr(output, "get_output", lambda: output)())  # noqa: B023
        raise TimeoutError("the requests do not finish")


def _upstream() -> Any:
    from vllm_gaudi.v1.worker import hpu_model_runner

    return hpu_model_runner


@contextmanager
def _on_the_cpu() -> Iterator[None]:
    with hpu_is_cpu(), patch("vllm_gaudi.extension.runtime.get_config", lambda: SimpleNamespace(defrag=False)):
        yield


def _cache_config(caching: bool) -> Any:
    from vllm.v1 import kv_cache_interface as kv

    attention = kv.FullAttentionSpec(block_size=KV_BLOCK, num_kv_heads=1, head_size=4, dtype=torch.bfloat16)
    recurrent = kv.MambaSpec(
        block_size=KV_BLOCK if caching else MAX_TOKENS,
        # The SSM state starts among a block's keys and ends among its values.
        shapes=((7,), (100,)),
        dtypes=(torch.bfloat16, torch.float32),
        page_size_padded=attention.page_size_bytes,
        mamba_type=next(iter(_upstream()._GDN_MAMBA_TYPES)),
        mamba_cache_mode="align" if caching else "none",
    )
    groups = [
        *(kv.KVCacheGroupSpec([name], recurrent) for name in RECURRENT),
        kv.KVCacheGroupSpec([ATTENTION], attention),
    ]
    return kv.KVCacheConfig(
        BLOCKS, [kv.KVCacheTensor(BLOCKS * attention.page_size_bytes, [*RECURRENT, ATTENTION])], groups
    )


def _runner(model: RecurrentModel, cache_config: Any, is_async: bool) -> Any:
    from vllm_gaudi.v1.attention.backends.hpu_attn import HPUAttentionBackendV1

    with hpu_is_cpu():
        runner = make_runner(model, is_async=is_async, merged=False)
    runner.model_config.get_vocab_size = lambda: VOCAB
    vars(runner.vllm_config).update(
        cache_config=cache_config,
        kv_transfer_config=None,
        compilation_config=SimpleNamespace(static_forward_context=model.layers),
        offload_config=SimpleNamespace(uva=SimpleNamespace(cpu_offload_gb=0)),
    )
    vars(runner).update(
        cache_config=cache_config,
        use_prefix_caching=cache_config.enable_prefix_caching,
        num_mamba_like_layers=len(RECURRENT),
        num_gdn=len(RECURRENT),
        mamba_chunk_size=1,
        use_hybrid_cache=True,
        enable_bucketing=False,
        max_encoder_len=0,
        attn_backend=HPUAttentionBackendV1,
        attn_groups=[],
        initialize_attn_backend=MagicMock(),
        may_add_encoder_only_layers_to_kv_cache_config=MagicMock(),
        shared_kv_cache_layers={},
        runner_only_attn_layers=set(),
        _original_max_num_seqs=SLOTS,
        _compact_gdn_enabled=True,
        _compact_gdn_group_ids=set(),
        _compact_gdn_group_offset={},
        _gdn_req_to_base_slot={},
    )
    return runner
