"""Reproduces the bug that hybrid-decode-pad fixes: a decode batch's padding writes into the requests' KV blocks."""

from selftest import reproduction
from selftest.hybrid import BLOCKS, KV_BLOCK, HybridEngine


@reproduction(wrong=True, right=False)
def the_padding_of_three_decodes_writes_into_the_pool() -> object:
    engine = HybridEngine(caching=False)
    engine.complete([1], [2], [3], tokens=2)
    *_, padding = engine.model.slots[-1]
    return padding < BLOCKS * KV_BLOCK
