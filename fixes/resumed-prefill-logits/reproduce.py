"""Reproduces the bug that resumed-prefill-logits fixes: a preempted request repeats its output after a cache hit."""

from selftest import reproduction
from selftest.worker import Worker


@reproduction(wrong=list(range(20, 31)), right=[30])
def tokens_on_resuming_with_a_prefix_hit() -> object:
    """20 prompt tokens, 10 generated, 16 cached."""
    worker = Worker()
    worker.add("resumed", range(20))
    worker.add("other", [1])
    for _ in range(10):
        worker.step("resumed")
    worker.step("other")
    worker.resume("resumed", cached=16)
    return worker.step("resumed")["resumed"]
