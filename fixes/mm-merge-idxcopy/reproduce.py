"""Shows the operation that mm-merge-idxcopy avoids: image embeddings are merged with `masked_scatter_`.

The failed graph compilation can be seen only on a Gaudi card.
"""

import importlib

import torch
from selftest import reproduction
from selftest.operations import Operations

MERGED = [[0.0, 7.0, 0.0, 8.0]] * 2


@reproduction(wrong=(2, MERGED), right=(0, MERGED), card_only=True)
def masked_scatters_and_embeddings() -> object:
    importlib.import_module("vllm_gaudi.models.utils")
    from vllm.model_executor.models.utils import _merge_multimodal_embeddings as merge

    image, mask = [torch.tensor([[7.0], [8.0]])], torch.tensor([False, True, False, True])
    with Operations() as operations:
        merged = [merge(torch.zeros(shape), image, mask).flatten().tolist() for shape in ((4, 1), (2, 2, 1))]
    return len(operations.results_of("masked_scatter_")), merged
