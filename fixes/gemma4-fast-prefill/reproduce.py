"""Reproduces the bug that gemma4-fast-prefill fixes: `--kv-sharing-fast-prefill` crashes the first forward pass."""

from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import torch
from selftest import reproduction

WINDOW = 3


@reproduction(wrong="AssertionError", right=(2, [3.0, 8.5]))
def tokens_in_the_shared_layers_and_what_the_last_ones_see() -> object:
    """The prompts lie in slots 0 to 4 and 8 to 9. A slot's value is its number, and all scores are equal."""
    from vllm import forward_context
    from vllm.model_executor.models.gemma4 import Gemma4Model
    from vllm_gaudi.attention.backends.hpu_attn import HPUAttentionImpl

    slots = torch.tensor([[0, 1, 2, 3, 4, 15], [8, 9, 15, 15, 15, 15]])
    metadata = SimpleNamespace(
        is_prompt=True, block_list=None, slot_mapping=slots, seq_lens_tensor=torch.tensor([5, 2])
    )
    context = SimpleNamespace(attn_metadata=metadata)
    cache = (torch.zeros(16, 1, 1), torch.arange(16.0).view(16, 1, 1))
    attention = SimpleNamespace(num_kv_heads=1, head_size=1, scale=1.0, sliding_window=WINDOW)

    def shared_layers(positions: Any, hidden: Any, per_layer: Any) -> Any:
        return HPUAttentionImpl.forward(attention, None, hidden, None, None, cache, context.attn_metadata)

    model = MagicMock(self_decoder=lambda **_: (torch.ones(12, 1), None))
    model.cross_decoder.side_effect = shared_layers
    with patch.object(forward_context, "_forward_context", context):
        hidden = Gemma4Model.fast_prefill_forward(model, None, torch.arange(6).expand(2, 6))
    return len(model.cross_decoder.call_args.args[1]), hidden.flatten()[[4, 7]].round(decimals=4).tolist()
