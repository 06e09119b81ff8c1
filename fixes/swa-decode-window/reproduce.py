"""Reproduces the bug that swa-decode-window fixes: gpt-oss sees tokens beyond its sliding window as it decodes."""

from selftest import reproduction
from selftest.attention import SlidingLayer
from selftest.runner import BLOCK


@reproduction(wrong=[BLOCK + 1, 2 * BLOCK], right=[BLOCK, BLOCK])
def tokens_that_gpt_oss_sees_through_a_window_of_one_block() -> object:
    return [len(seen) for seen in SlidingLayer(BLOCK, "gpt_oss").decode(3 * BLOCK, 4 * BLOCK - 1)]
