"""Reproduces the bug that prompt-order fixes: a prompt reads prefix-cache blocks before another has filled them."""

from selftest import reproduction
from selftest.worker import Worker


@reproduction(wrong=["consumer", "producer"], right=["producer", "consumer"])
def order_of_forwards() -> object:
    """Both share 32 tokens, which the scheduler counts as cached for the one in the earlier row."""
    worker = Worker()
    worker.add("consumer", [1] * 32 + [2], cached=32)
    worker.add("producer", [1] * 32 + [3])
    worker.step("consumer", "producer")
    return [{2: "consumer", 3: "producer"}[tokens[-1]] for tokens in worker.model.inputs]
