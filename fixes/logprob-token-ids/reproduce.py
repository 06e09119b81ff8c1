"""Reproduces the bug that logprob-token-ids fixes: a request does not get the logprobs of the tokens it names."""

from selftest import reproduction
from selftest.worker import Worker


def listed(worker: Worker, req_id: str, count: int) -> list[int] | None:
    """The sampled token and the next `count` ids of this request's row, which is what the API server reads."""
    if worker.result.logprobs is None:
        return None
    row = worker.result.logprobs.logprob_token_ids[worker.result.req_id_to_index[req_id]]
    return [int(token) for token in row[: 1 + count]]


@reproduction(wrong=None, right=[2, 40, 30])
def ids_of_a_request_that_runs_alone() -> object:
    worker = Worker()
    worker.add("judge", [1], logprob_token_ids=[40, 30])
    worker.step("judge")
    return listed(worker, "judge", 2)


@reproduction(wrong=([2, 2, 9], [6, 6, 9]), right=([2, 40, 30], [6, 6, 9]))
def ids_beside_a_request_for_ordinary_logprobs() -> object:
    worker = Worker(is_async=True)
    worker.model.table[:, 9] = 1.0  # The runner-up after any token.
    worker.add("judge", [1], logprob_token_ids=[40, 30])
    worker.add("neighbour", [5], logprobs=2)
    worker.step("judge", "neighbour")
    return listed(worker, "judge", 2), listed(worker, "neighbour", 2)
