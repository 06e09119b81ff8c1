"""Reproduces the bugs that async-penalties fixes: penalties and bad words do not see a request's output."""

from typing import Any

import torch
from selftest import reproduction
from selftest.operations import Operations
from selftest.worker import Worker


def repeater(*, is_async: bool = True, **params: Any) -> Worker:
    """A worker with the request "a", whose model always gives the tokens 10, 11, 12 and 13 the logits 9, 8, 7 and 6."""
    worker = Worker(is_async=is_async)
    worker.model.table.zero_()[:, 10:14] = torch.tensor([9.0, 8.0, 7.0, 6.0])
    worker.add("a", [1], **params)
    return worker


def reply(worker: Worker, length: int) -> list[int]:
    return [worker.step("a")["a"][0] for _ in range(length)]


@reproduction(wrong=[10, 10, 10, 10], right=[10, 11, 10, 12])
def frequency_penalty() -> object:
    return reply(repeater(frequency_penalty=1.5), 4)


@reproduction(wrong=[10, 10, 10, 10], right=[10, 11, 10, 10])
def presence_penalty() -> object:
    return reply(repeater(presence_penalty=1.5), 4)


@reproduction(wrong=[10, 10, 10, 10], right=[10, 11, 12, 13])
def repetition_penalty() -> object:
    return reply(repeater(repetition_penalty=2.0), 4)


@reproduction(wrong=[10, 10, 10, 10], right=[10, 10, 11, 10])
def bad_word_of_three_tokens() -> object:
    worker = repeater()
    worker.requests["a"].params._bad_words_token_ids = [[10, 10, 10]]
    return reply(worker, 4)


@reproduction(wrong=[10, 10, 11, 11], right=[10, 11, 12, 13])
def penalty_across_a_preemption() -> object:
    worker = repeater(repetition_penalty=2.0)
    before = reply(worker, 2)
    worker.add("other", [1])
    worker.step("other")
    worker.resume("a", cached=0)
    return before + reply(worker, 2)


@reproduction(wrong=4, right=1, card_only=True)
def graphs_in_four_penalised_steps_under_sync_scheduling() -> object:
    worker = repeater(is_async=False, frequency_penalty=1.5)
    reply(worker, 2)
    graphs = set()
    for _ in range(4):
        with Operations() as operations:
            worker.step("a")
        graphs.add(operations.graph())
    return len(graphs)
