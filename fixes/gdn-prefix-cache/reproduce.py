"""Reproduces the bug that gdn-prefix-cache fixes: a prefix-cache hit resumes from the wrong recurrent state."""

from selftest import reproduction
from selftest.hybrid import KV_BLOCK, HybridEngine, history

PROMPT = [1 + position % 7 for position in range(2 * KV_BLOCK + 5)]


@reproduction(wrong=False, right=True)
def a_cache_hit_reaches_the_state_of_a_cold_request() -> object:
    engine = HybridEngine()
    engine.complete(PROMPT)
    engine.complete([9] * 20)
    (hit,) = engine.complete(PROMPT)
    assert engine.model.starts[-1] == 2 * KV_BLOCK
    return hit == history(PROMPT, 1)


@reproduction(wrong=[0, 48, 64], right=[0, 32, 64])
def where_chunks_of_up_to_fifty_tokens_start() -> object:
    engine = HybridEngine(budget=50)
    engine.complete(PROMPT)
    return engine.model.starts


@reproduction(wrong="AssertionError", right=2)
def answers_to_two_prompts_in_one_batch() -> object:
    return len(HybridEngine(prompts_in_a_batch=2).complete([1, 2, 3], [4, 5, 6]))
