"""Shows the operation that rope-cpu-cache avoids: the rotary tables' sines and cosines are computed on the device.

The loss of accuracy can be seen only on a Gaudi card.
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
