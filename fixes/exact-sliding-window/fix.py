"""Let a sliding layer see exactly its window: the token itself and the `window - 1` tokens before it."""

import math
from typing import Any

from fixkit import PROFILES, RUNNER, Fix, Has, Mentions, Overlay, Stock

WORKER = "vllm_gaudi.v1.worker.hpu_model_runner"
PROCESSOR = f"{WORKER}:HPUAttentionMetadataProcessor"

FIX = Fix(
    # It comes early, so that its view of the runner reaches only upstream's code, and no other fix's wrapper.
    order=14,
    profiles=PROFILES,
    relies_on=(
        Mentions(f"{RUNNER}._create_decode_input_data", "get_habana_paged_attn_buffers window_block_usage"),
        Has(RUNNER, "interleaved_sliding_window sliding_window attn_block_size"),
        Mentions(f"{PROCESSOR}._set_block_mapping", "window_block_usage"),
        Mentions(f"{WORKER}:trim_attn_metadata", "window_block_list window_block_usage window_attn_bias"),
    ),
)


@FIX.wraps(f"{RUNNER}._create_decode_input_data")
def with_every_block_of_the_window(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not self.interleaved_sliding_window:
        return stock(self, *args, **kwargs)
    calls = []

    def buffers(tables: list[list[int]], slots: list[list[int]], *args: Any, **kwargs: Any) -> Any:
        # Upstream asks first for the whole block tables, and second for the window, with tables cut too short.
        calls.append(tables)
        if len(calls) != 2:
            return self.get_habana_paged_attn_buffers(tables, slots, *args, **kwargs)
        return window_buffers(self, calls[0], slots, *args, **kwargs)

    return stock(Overlay(self, get_habana_paged_attn_buffers=buffers), *args, **kwargs)


def window_buffers(runner: Any, tables: list[list[int]], slots: list[list[int]], *args: Any, **kwargs: Any) -> Any:
    """Build upstream's three host tensors for the blocks that each row's window touches.

    Upstream's usage says where a block's visible slots end. Ours has a second column, before that one, for where
    they start. It travels in upstream's own field, so it reaches an HPU graph as an input and costs no further copy.
    """
    import torch

    size = runner.attn_block_size
    windows, first_slots = [], []
    for table, (slot, *_) in zip(tables, slots, strict=False):  # The slots include the batch's padding.
        length = (len(table) - 1) * size + slot % size + 1
        first_block, first_slot = divmod(max(length - runner.sliding_window, 0), size)
        windows.append(table[first_block:])
        first_slots.append(first_slot)
    blocks, rows, ends = runner.get_habana_paged_attn_buffers(windows, slots, *args, **kwargs)

    # Contiguous paged attention reorders the blocks, so the oldest are found by id. Padding, in row -1, gets the zero.
    oldest = blocks.new_tensor([*(window[0] for window in windows), 0])[rows]
    starts = ends.new_tensor([*first_slots, 0])[rows] * (blocks == oldest)
    # Warm-up repeats one id throughout a table. A block with no visible slot would put NaN into the cache.
    return blocks, rows, torch.stack((starts.minimum(ends - 1), ends), dim=-1)


@FIX.wraps(f"{PROCESSOR}._set_block_mapping")
def hide_slots_before_the_window(
    stock: Stock,
    self: Any,
    metadata: Any,
    batch_size: int,
    device: Any,
    dtype: Any,
    is_window_block: bool = False,
    *args: Any,
    **kwargs: Any,
) -> Any:
    import torch

    if not is_window_block:
        return stock(self, metadata, batch_size, device, dtype, is_window_block, *args, **kwargs)
    starts, ends = metadata.window_block_usage.unbind(-1)
    metadata = replaced(metadata, window_block_usage=ends)
    metadata = stock(self, metadata, batch_size, device, dtype, is_window_block, *args, **kwargs)
    bias = metadata.window_attn_bias
    is_too_old = torch.arange(bias.size(-1), dtype=torch.int32, device=device) < starts.unsqueeze(-1)
    return replaced(metadata, window_attn_bias=bias.masked_fill(is_too_old, -math.inf))


@FIX.wraps(f"{PROCESSOR}._set_attn_bias_for_sliding_window")
def exact_in_prompts(
    stock: Stock,
    self: Any,
    attn_metadata: Any,
    batch_size: int,
    seq_len: int,
    window_size: int,
    device: Any,
    dtype: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    import torch

    if attn_metadata.block_list is not None:
        keys = key_positions(attn_metadata, batch_size, seq_len, device)[:, None, None, :]
        queries = torch.arange(seq_len, dtype=torch.int32, device=device)[:, None]
        is_hidden = (keys > queries) | (keys <= queries - window_size)
        bias = torch.zeros_like(is_hidden, dtype=dtype).masked_fill_(is_hidden, -math.inf)
        return replaced(attn_metadata, window_attn_bias=bias)

    metadata = stock(self, attn_metadata, batch_size, seq_len, window_size, device, dtype, *args, **kwargs)
    if metadata.seq_lens_tensor.size(0) > batch_size and metadata.window_attn_bias is not None:
        # Merged prefill puts several prompts in one row, and only the full layers' bias keeps them apart.
        return replaced(metadata, window_attn_bias=metadata.window_attn_bias + metadata.attn_bias)
    return metadata


def key_positions(metadata: Any, batch_size: int, seq_len: int, device: Any) -> Any:
    """Return each key's position, counted from the start of the chunk. The cached keys come first, and are negative.

    An unused slot of the cache gets a position after the chunk, so that no query sees it.
    """
    import torch

    # For Gemma 4, upstream fetches only the last few blocks of the context.
    blocks = metadata.block_list if metadata.window_block_list is None else metadata.window_block_list
    size = metadata.block_size
    fetched = blocks.size(-1) // batch_size * size
    context = metadata.context_lens_tensor[:, None]
    not_fetched = ((context + size - 1) // size * size - fetched).clamp(min=0)
    cached = torch.arange(fetched, dtype=torch.int32, device=device) + not_fetched - context
    own = torch.arange(seq_len, dtype=torch.int32, device=device).expand(batch_size, -1)
    return torch.cat((cached.masked_fill(cached >= 0, seq_len), own), dim=-1)


def replaced(metadata: Any, **fields: Any) -> Any:
    """Copy the metadata with some fields changed, as `_replace` would if torch.compile could trace it."""
    return type(metadata)(*(fields.get(name, getattr(metadata, name)) for name in metadata._fields))
