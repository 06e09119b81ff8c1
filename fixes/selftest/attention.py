"""Builds vllm-gaudi's real attention masks on a CPU, and reports which tokens a sliding-window layer may see.

The metadata comes from the real model runner, and the masks from the real model adapter.
"""

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy
import torch
from selftest.cpu import hpu_is_cpu
from selftest.runner import BLOCK, MAX_TOKENS, CountingModel, make_runner

TEXT, IMAGE, VIDEO = 1, 2, 3
BLOCKS_IN_A_TABLE = MAX_TOKENS // BLOCK


def model_config(model_type: str, *, both_ways: bool) -> SimpleNamespace:
    return SimpleNamespace(
        hf_config=SimpleNamespace(model_type=model_type, image_token_id=IMAGE, video_token_id=VIDEO),
        hf_text_config=SimpleNamespace(use_bidirectional_attention="vision" if both_ways else None),
    )


class SlidingLayer:
    """Reports which keys a sliding-window layer sees. A key is identified by its request's row and its position."""

    def __init__(self, window: int, model_type: str = "laguna", *, both_ways: bool = False, **settings: Any) -> None:
        from vllm_gaudi.v1.worker import hpu_model_runner as upstream

        self.upstream = upstream
        config = SimpleNamespace(model_config=model_config(model_type, both_ways=both_ways), speculative_config=None)
        windowed = {"sliding_window": window, "interleaved_sliding_window": window}
        with hpu_is_cpu():
            self.runner = make_runner(CountingModel(flat=False), is_async=False, merged=False)
        vars(self.runner).update(windowed, vllm_config=config, _PAD_BLOCK_ID=0, **settings)

        self.processor = object.__new__(upstream.HPUAttentionMetadataProcessor)
        vars(self.processor).update(windowed, block_size=BLOCK, prefill_use_fusedsdpa=True, use_window_sdpa=False)
        self.adapter = SimpleNamespace(
            model=lambda **_: None,
            metadata_processor=self.processor,
            vllm_config=config,
            dtype=torch.float32,
            pooling_model=False,
            flatten_input=False,
            _rotary_prepare_cos_sin=None,
            dummy_num_input_tokens=-1,
            dummy_num_tokens_across_dp_cpu=None,
        )

    def decode(self, *positions: int) -> list[list[int]]:
        """Decode one token of each request, and return the positions that each of them sees."""
        metadata = self.masks(*self.decode_inputs(positions, [_table(row) for row in range(len(positions))]))
        seen: list[list[int]] = [[] for _ in positions]
        for entry, row in enumerate(metadata.window_block_groups.tolist()):
            # Contiguous paged attention reads the cache from its start, and ignores the list of blocks.
            block = entry if self.runner.use_contiguous_pa else int(metadata.window_block_list[entry])
            if row >= 0:
                seen[row] += [
                    _table(row).index(block) * BLOCK + slot for slot in _open(metadata.window_attn_bias[entry])
                ]
        return [sorted(each) for each in seen]

    def decode_inputs(self, positions: Sequence[int], tables: list[list[int]]) -> tuple[Any, Any]:
        count = len(positions)
        self.runner.positions_cpu[:count] = torch.tensor(positions)
        with hpu_is_cpu():
            inputs = self.runner._create_decode_input_data(
                count, [1] * count, numpy.array(positions), torch.tensor(tables, dtype=torch.int32)
            )
        return inputs.token_ids, inputs.attn_metadata

    def prefill(self, *chunks: Sequence[int], context: int = 0) -> list[list[tuple[int, int]]]:
        """Run a chunk of each request after `context` cached tokens, and return the keys that each token sees."""
        metadata = self.masks(*self.prefill_inputs(*chunks, context=context))
        rows = range(len(chunks))
        keys = {
            block * BLOCK + slot: (row, index * BLOCK + slot)
            for row in rows
            for index, block in enumerate(_table(row))
            for slot in range(BLOCK)
        }
        blocks = metadata.block_list if metadata.window_block_list is None else metadata.window_block_list
        seen = []
        for row, own in enumerate(metadata.slot_mapping.tolist()):
            fetched = [] if blocks is None else blocks.view(len(metadata.slot_mapping), -1)[row].tolist()
            slots = [block * BLOCK + slot for block in fetched for slot in range(BLOCK)] + own
            for slot, bias in zip(own, metadata.window_attn_bias[row, 0], strict=True):
                if slot >= 0:
                    seen.append([keys[slots[column]] for column in _open(bias)])
        return seen

    def prefill_inputs(self, *chunks: Sequence[int], context: int = 0) -> tuple[Any, Any]:
        rows = range(len(chunks))
        contents = self.upstream.BatchContents(
            req_ids=[str(row) for row in rows],
            token_ids=[list(chunk) for chunk in chunks],
            context_lens=[context for _ in rows],
            blocks=[_table(row) for row in rows],
            logits_positions=[[] for _ in rows],
        )
        with hpu_is_cpu():
            inputs = self.runner._form_prefill_batch(contents)
        return inputs.token_ids[0], inputs.attn_metadata[0]

    def masks(self, tokens: Any, metadata: Any) -> Any:
        """Return the metadata as the layers get it, after the trimming that HPU graphs need."""
        with (
            patch.object(self.upstream, "set_forward_context") as set_context,
            patch.object(self.upstream, "set_hpu_dp_metadata", lambda *_: nullcontext()),
            # Padding has the class -1, which one_hot accepts on a Gaudi card but not on the CPU.
            patch("torch.nn.functional.one_hot", one_hot),
        ):
            trimmed = self.upstream.trim_attn_metadata(metadata)
            self.upstream.HpuModelAdapter.forward(self.adapter, input_ids=tokens, attn_metadata=trimmed)
        return set_context.call_args.args[0]


def one_hot(classes: torch.Tensor, num_classes: int) -> torch.Tensor:
    return (classes.unsqueeze(-1) == torch.arange(num_classes, device=classes.device)).long()


@functools.cache
def _table(row: int) -> list[int]:
    """Give each request its own blocks, in descending order so that an id says nothing of a position."""
    return [(row + 1) * BLOCKS_IN_A_TABLE - index for index in range(BLOCKS_IN_A_TABLE)]


def _open(bias: torch.Tensor) -> list[int]:
    return (bias == 0).nonzero().flatten().tolist()
