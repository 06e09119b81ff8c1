"""Shows that unpatched vLLM computes the sines and cosines of rotary embeddings (RoPE) on the device, not the CPU.

A Gaudi card is reported to lose accuracy in them at long contexts, so the rope-cpu-cache patch moves them to the CPU.
The loss itself can be seen only on a card.
"""

import torch
from selftest import reproduction
from selftest.layers import vllm_config
from selftest.operations import Operations


@reproduction(wrong=({"meta"}, "meta"), right=({"cpu"}, "meta"), card_only=True)
def devices_of_the_trigonometry_and_of_the_table() -> object:
    """The meta device stands in for the card."""
    from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

    with vllm_config(), torch.device("meta"), Operations() as operations:
        rope = RotaryEmbedding(8, 8, 32, 10000.0, True, torch.float32)
    return {result.device.type for result in operations.results_of("cos", "sin")}, rope.cos_sin_cache.device.type
