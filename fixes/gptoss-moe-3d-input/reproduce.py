"""Reproduces the bug that gptoss-moe-3d-input fixes: gpt-oss's experts cut a sequence to `hidden_size` tokens."""

from types import SimpleNamespace

import torch
from selftest import reproduction


@reproduction(
    wrong=[[[0, 2], [4, 6]], [[12, 14], [16, 18]]],
    right=[[[0, 2], [4, 6], [8, 10]], [[12, 14], [16, 18], [20, 22]]],
)
def sequences_of_three_tokens_through_experts_of_width_two_that_double() -> object:
    from vllm.model_executor.models.gpt_oss import MLPBlock

    block = SimpleNamespace(
        hidden_size=2,
        is_sequence_parallel=False,
        router=lambda tokens: tokens,
        experts=lambda hidden_states, router_logits: 2 * hidden_states,
    )
    return MLPBlock.forward(block, torch.arange(12).view(2, 3, 2)).tolist()
