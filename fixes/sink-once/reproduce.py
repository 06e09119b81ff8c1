"""Reproduces the bugs that sink-once fixes: an attention sink counts once for each block, or not at all in a prompt.

Every score and sink is zero and every value is one, so attention over n tokens should give n / (n + 1).
"""

import torch
from selftest import reproduction
from selftest.kernel import RecordingKernel, paged_attention


@reproduction(wrong=[round(12 / 15, 4), 0.8], right=[round(12 / 13, 4), 0.8])
def decoding_after_three_blocks_of_four_tokens_and_after_one() -> object:
    keys = [torch.zeros(tokens, 1, 1) for tokens in (12, 4)]
    result = paged_attention(torch.zeros(2, 1, 1), keys, [each + 1 for each in keys], torch.zeros(1), block_size=4)
    return [round(each, 4) for each in result.flatten().tolist()]


@reproduction(wrong=[1, 1, 1], right=[0.5, round(2 / 3, 4), 0.75], card_only=True)
def a_prompt_through_a_kernel_that_ignores_sinks() -> object:
    zeros = torch.zeros(1, 3, 1, 1)
    result = RecordingKernel().attend(zeros, zeros, zeros + 1, None, sinks=torch.zeros(1))
    return [round(each, 4) for each in result.flatten().tolist()]
