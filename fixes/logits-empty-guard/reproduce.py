"""Shows the operation that logits-empty-guard avoids: an empty logits tensor enters the tensor-parallel gather.

The abort that results can be seen only on a Gaudi card.
"""

from types import SimpleNamespace
from unittest.mock import patch

import torch
from selftest import reproduction
from selftest.layers import vllm_config


@reproduction(wrong=(1, (0, 10)), right=(0, (0, 10)), card_only=True)
def gathers_and_shape_for_no_rows() -> object:
    from vllm.model_executor.layers import logits_processor

    with vllm_config():
        processor = logits_processor.LogitsProcessor(12, org_vocab_size=10)
    processor.use_all_gather = True
    shard = SimpleNamespace(apply=lambda head, hidden, bias: hidden @ torch.ones(4, 6))
    with patch.object(logits_processor, "tensor_model_parallel_all_gather") as gather:
        gather.side_effect = lambda logits: logits.repeat(1, 2)
        logits = processor(SimpleNamespace(tp_size=2, quant_method=shard), torch.ones(0, 4))
    return gather.call_count, tuple(logits.shape)
