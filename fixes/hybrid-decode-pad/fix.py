"""Send the rows that pad a hybrid model's decode batch to the spare block, and not into another request's cache."""

from typing import Any

from fixkit import PROFILES, RUNNER, Fix, Mentions, Stock

INITIALIZE = f"{RUNNER}.initialize_kv_cache"

FIX = Fix(
    order=12,
    profiles=PROFILES,
    relies_on=(Mentions(INITIALIZE, "_PAD_BLOCK_ID _PAD_SLOT_ID attn_block_size num_mamba_like_layers"),),
)


@FIX.wraps(INITIALIZE)
def pad_outside_the_pool(stock: Stock, self: Any, kv_cache_config: Any, *args: Any, **kwargs: Any) -> None:
    from vllm.v1.kv_cache_interface import FullAttentionSpec

    stock(self, kv_cache_config, *args, **kwargs)
    size = self.attn_block_size
    split = [
        group
        for group in kv_cache_config.kv_cache_groups
        if isinstance(group.kv_cache_spec, FullAttentionSpec) and group.kv_cache_spec.block_size > size
    ]
    if not (self.num_mamba_like_layers and split):
        return

    # Block tables hold the ids of the kernel's blocks, of which the scheduler's blocks have several each.
    layers = self.vllm_config.compilation_config.static_forward_context
    allocated = min(len(layers[name].kv_cache[0]) for group in split for name in group.layer_names) // size
    in_pool = kv_cache_config.num_blocks * max(group.kv_cache_spec.block_size for group in split) // size
    if allocated <= in_pool:
        raise RuntimeError(
            f"The fix {FIX.id} needs a spare block for padding, but the attention cache has {allocated} blocks and "
            f"requests may use {in_pool}. Use an image that the pack was made for."
        )
    self._PAD_BLOCK_ID = allocated - 1
    self._PAD_SLOT_ID = self._PAD_BLOCK_ID * size
