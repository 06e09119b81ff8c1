"""Reproduces the bug that vllm-long-prefill-share fixes: every step carries a chunk of a long prompt."""

from selftest import reproduction
from selftest.pacing import steps_beside_a_long_prompt


@reproduction(wrong="LLLL", right="L....L....L....L")
def steps_with_a_share_of_one_half() -> object:
    return steps_beside_a_long_prompt(SHARE="0.5")
