"""Reproduces the bug that glm4-moe-3d-input fixes: GLM-4's mixture of experts raises on a batch of sequences."""

from types import SimpleNamespace

import torch
from selftest import reproduction


@reproduction(wrong="ValueError", right=[[[0, 2], [4, 6]], [[8, 10], [12, 14]]])
def a_batch_of_sequences_through_experts_that_double() -> object:
    from vllm.model_executor.models.glm4_moe import Glm4MoE

    block = SimpleNamespace(gate=lambda tokens: tokens, experts=lambda hidden_states, router_logits: 2 * hidden_states)
    return Glm4MoE.forward(block, torch.arange(8).view(2, 2, 2)).tolist()
