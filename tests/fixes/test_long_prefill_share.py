"""Tests that the vllm-long-prefill-share patch spaces out a long prompt's chunks, on vLLM's real scheduler.

The clock is fake: a step with a chunk (L) takes 4 s, and one that only decodes (.) takes 1 s.
"""

import pytest
from selftest.pacing import steps_beside_a_long_prompt

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, "LLLL"),
        ({"SHARE": "1"}, "LLLL"),
        ({"SHARE": "0.8"}, "L.L.L.L"),
        ({"SHARE": "0.5", "MIN_TOKENS": "121"}, "LLLL"),
        ({"SHARE": "0.5", "others": 0}, "LLLL"),
        # The other request waits for the long one's slot, so holding back helps nobody, and ends at once.
        ({"SHARE": "0.5", "slots": 1}, "L_L_L_L"),
        # The next step is queued before the last one's time is known, so chunks come in pairs without the setting.
        ({"SHARE": "0.5", "is_async": True}, "LL.....LL"),
        ({"SHARE": "0.5", "SHARE_ASYNC": "1", "is_async": True}, "L.....L.....L.....L"),
    ],
)
def test_the_steps_follow_the_settings(options, steps):
    assert steps_beside_a_long_prompt(**options) == steps


@pytest.mark.parametrize("text", ["half", "50", "-1", "nan"])
def test_a_wrong_share_is_named(text):
    with pytest.raises(ValueError, match=f"VLLM_LONG_PREFILL_SHARE is '{text}'. Give a number from 0 to 1"):
        steps_beside_a_long_prompt(SHARE=text)
