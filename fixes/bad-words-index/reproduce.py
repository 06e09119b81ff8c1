"""Reproduces the bug that bad-words-index fixes: a request with `bad_words` raises IndexError in the sampler."""

from selftest import reproduction
from selftest.worker import Worker


@reproduction(wrong="IndexError", right={"other": [3], "picky": [7]})
def bad_words_in_the_second_row() -> object:
    worker = Worker()
    worker.model.table[5, 7] = 1.0  # The runner-up after 5, where 6 is banned.
    worker.add("other", [1])
    worker.add("picky", [5])
    worker.requests["picky"].params._bad_words_token_ids = [[6]]
    worker.step("other")
    return worker.step("other", "picky")
