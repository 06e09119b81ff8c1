"""Reproduces the bug that sampling-rows-refresh fixes: requests get each other's settings once batch rows move."""

from selftest import reproduction
from selftest.cpu import hpu_is_cpu
from selftest.worker import Worker


@reproduction(wrong=[1.5, -1.0], right=[-1.0, 1.5])
def temperatures_after_a_swap() -> object:
    """The batch writes -1 for a greedy request."""
    worker = Worker()
    worker.add("greedy", [1])
    worker.add("hot", [1], temperature=1.5)
    worker.step("greedy", "hot")
    batch = worker.runner.input_batch
    with hpu_is_cpu():
        batch.swap_states(0, 1)
        return batch.make_selective_sampling_metadata(
            [("greedy", []), ("hot", [])], skip_copy=True
        ).temperature.tolist()


@reproduction(wrong={"a": [2], "b": [2]}, right={"a": [1], "b": [2]})
def allowed_tokens_after_a_swap() -> object:
    worker = Worker()
    worker.add("a", [9] * 8, allowed_token_ids=[1])
    worker.add("b", [9], allowed_token_ids=[2])
    worker.step("a", "b", chunks={"a": 4})
    return worker.step("a", "b")  # b now decodes, so it moves above a.


@reproduction(wrong=[1], right=[10])
def token_of_a_newcomer_in_a_vacated_row() -> object:
    worker = Worker()
    worker.add("first", [9])
    worker.add("restricted", [9], allowed_token_ids=[1])
    worker.step("first", "restricted")
    worker.finish("first")
    worker.step("restricted")
    worker.add("newcomer", [9])
    return worker.step("restricted", "newcomer")["newcomer"]
