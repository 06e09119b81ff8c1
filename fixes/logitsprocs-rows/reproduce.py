"""Reproduces the bug that logitsprocs-rows fixes: `logit_bias`, `min_tokens` and `min_p` are ignored."""

from selftest import reproduction
from selftest.worker import Worker


@reproduction(wrong=[3], right=[7])
def token_with_a_bias_of_100() -> object:
    worker = Worker()
    worker.add("a", [2], logit_bias={7: 100.0})
    return worker.step("a")["a"]


@reproduction(wrong=[9, 9, 9, 9], right=[4, 4, 9, 9])
def stop_token_before_min_tokens() -> object:
    worker = Worker(is_async=True)
    worker.model.table[:, 9], worker.model.table[:, 4] = 20.0, 10.0
    worker.add("a", [2], min_tokens=2, stop_token_ids=[9])
    return [worker.step("a")["a"][0] for _ in range(4)]


@reproduction(wrong=False, right=True)
def min_p_of_one_leaves_only_the_best_token() -> object:
    """The best token has a chance of about one in six."""
    worker = Worker()
    worker.add("a", [0], temperature=2.0, min_p=1.0)
    return [worker.step("a")["a"][0] for _ in range(10)] == list(range(1, 11))
