"""Saves a request's Gated DeltaNet recurrent state in vLLM's prefix cache, and restores it on a cache hit.

vllm-gaudi keeps one running state for each request and layer, in a slot. vLLM also gives each group of recurrent layers
a block wherever a step ends, and serves a prefix hit from the block that ends where the hit does. This module decides
when a state is copied between its slot and such a block.
"""

from collections.abc import Iterator
from typing import Any

import habana_frameworks.torch as htorch
import torch
from vllm.v1.kv_cache_interface import FullAttentionSpec

from .pages import Pages


class Checkpoints:
    @torch.inference_mode()
    def __init__(self, runner: Any, kv_cache_config: Any) -> None:
        self._runner = runner
        groups = kv_cache_config.kv_cache_groups
        layers = runner.vllm_config.compilation_config.static_forward_context
        self._block_size: int = groups[0].kv_cache_spec.block_size
        self._pages = [
            Pages(layers[name].kv_cache, self._block_size, runner.attn_block_size)
            for group in groups
            if isinstance(group.kv_cache_spec, FullAttentionSpec)
            for name in group.layer_names
        ]
        # For each group of recurrent layers, each layer's convolution and SSM states, with a row for every slot.
        self._states = {
            group: [layers[name].kv_cache for name in groups[group].layer_names]
            for group in sorted(runner._compact_gdn_group_ids)
        }
        for states in self._states.values():
            if len(states) > len(self._pages) or not all(map(Pages.can_hold, self._pages, states)):
                raise ValueError(
                    "This model's recurrent state does not fit in a block. Use --no-enable-prefix-caching."
                )
        self._pages[0].check_copies()
        self._has_served = False
        self._due: list[tuple[str, int]] = []  # the requests whose step ends on a block's edge, and that edge

    @torch.inference_mode()
    def before_step(self, step: Any) -> None:
        """Clear the new blocks, give starting requests their states, and note which states to save afterwards."""
        if not self._has_served:
            self._clear_padding()
            self._has_served = True
        # A state's bytes may read as NaN, which attention would spread even from a masked position.
        for block in step.new_block_ids_to_zero or ():
            rows = self._pages[0].rows_of(block)
            for pages in self._pages:
                pages.clear(rows)

        starting = {new.req_id for new in step.scheduled_new_reqs} | set(step.scheduled_cached_reqs.resumed_req_ids)
        for req_id, count in step.num_scheduled_tokens.items():
            start = self._runner.requests[req_id].num_computed_tokens
            offset = start % self._block_size
            if offset and (req_id in starting or offset + count > self._block_size):
                raise RuntimeError(
                    f"Request {req_id} is to run {count} tokens from position {start}, which does not suit blocks of "
                    f"{self._block_size}: the recurrent state would be wrong. Use --no-enable-prefix-caching."
                )
            if req_id in starting:
                self._restore(req_id, start)
            if (start + count) % self._block_size == 0:
                self._due.append((req_id, start + count))

    @torch.inference_mode()
    def after_step(self) -> None:
        while self._due:
            for pages, rows, states, slot in self._places(*self._due.pop()):
                pages.write(rows, [state.index_select(0, slot) for state in states])
            htorch.core.mark_step()

    def _restore(self, req_id: str, position: int) -> None:
        for pages, rows, states, slot in self._places(req_id, position):
            # Upstream clears a slot by multiplying it by zero, which keeps a NaN of the slot's last request.
            values = [state.new_zeros(1, *state.shape[1:]) for state in states]
            for state, value in zip(states, pages.read(rows, values) if position else values, strict=True):
                state.index_copy_(0, slot, value)

    def _places(self, req_id: str, position: int) -> Iterator[tuple[Pages, torch.Tensor, Any, torch.Tensor]]:
        """Yield each layer's pages, the rows of the block that ends here, the layer's states, and the slot."""
        runner = self._runner
        first_slot = runner._gdn_req_to_base_slot[req_id] * runner._num_gdn_groups + 1
        for group, layers in self._states.items():
            block = runner.requests[req_id].block_ids[group][position // self._block_size - 1]
            rows = self._pages[0].rows_of(block)
            slot = torch.tensor([first_slot + runner._compact_gdn_group_offset[group]]).to(runner.device)
            for pages, states in zip(self._pages, layers, strict=False):
                yield pages, rows, states, slot

    def _clear_padding(self) -> None:
        """Clear whatever warm-up has left in the spare block and in the first and last slots, which padding reads."""
        spare = torch.tensor([self._runner._PAD_BLOCK_ID]).to(self._runner.device)
        for pages in self._pages:
            pages.clear(spare)
        for state in (state for layers in self._states.values() for states in layers for state in states):
            state[0].zero_()
            state[-1].zero_()
