"""Reproduces the bug that exact-sliding-window fixes: a sliding-window layer sees too few or too many tokens."""

from selftest import reproduction
from selftest.attention import TEXT, SlidingLayer

WINDOW = 32


@reproduction(wrong=17, right=WINDOW)
def tokens_seen_when_decoding_the_first_of_a_block() -> object:
    return len(SlidingLayer(WINDOW).decode(64)[0])


@reproduction(wrong=47, right=WINDOW)
def tokens_seen_when_gpt_oss_decodes() -> object:
    return len(SlidingLayer(WINDOW, "gpt_oss").decode(62)[0])


@reproduction(wrong=WINDOW + 1, right=WINDOW)
def tokens_seen_at_the_start_of_a_later_chunk() -> object:
    return len(SlidingLayer(WINDOW).prefill([TEXT] * 8, context=64)[0])


@reproduction(wrong=[0, 1], right=[1])
def requests_seen_by_the_second_of_two_merged_prompts() -> object:
    seen = SlidingLayer(WINDOW, use_merged_prefill=True).prefill([TEXT] * 4, [TEXT] * 4)[-1]
    return sorted({request for request, _ in seen})
