"""Reproduces the bug that vllm-long-prefill-share fixes: a long prompt's prefill slows every other stream.

vLLM's scheduler puts a chunk of that prompt into every step, so the other streams get one token for each chunk.
"""

from selftest import reproduction
from selftest.pacing import steps_beside_a_long_prompt


@reproduction(wrong="LLLL", right="L....L....L....L")
def steps_with_a_share_of_one_half() -> object:
    return steps_beside_a_long_prompt(SHARE="0.5")
