"""Tests that the patched sampler runs the same operations whichever requests in a batch use a sampling option.

Gaudi's lazy mode compiles each new sequence of operations.
"""

import random
from unittest.mock import patch

import pytest
import torch
from selftest.operations import Operations
from selftest.runner import MAX_REQUESTS, VOCAB
from selftest.worker import Worker

pytestmark = [pytest.mark.upstream, pytest.mark.plugin, pytest.mark.usefixtures("fixed_engine")]

TO_LIST = ("aten.resolve_conj", "aten.resolve_neg")
WAITS_FOR_THE_CARD = (*TO_LIST, "aten.item", "aten._local_scalar_dense", "aten.is_nonzero", "aten.nonzero")


def some_tokens(rng):
    return rng.sample(range(VOCAB), rng.randint(1, 40))


# The options of one group share a graph.
GROUPS = {
    "seed": [lambda rng: {"seed": rng.getrandbits(63)}],
    "processors": [
        lambda rng: {"logit_bias": {token: rng.uniform(-5, 5) for token in some_tokens(rng)}},
        lambda rng: {"min_tokens": rng.randint(8, 16), "stop_token_ids": some_tokens(rng)},
        lambda rng: {"min_p": rng.uniform(0.1, 0.9)},
    ],
    "penalties": [
        lambda rng: {"frequency_penalty": rng.uniform(0.1, 2)},
        lambda rng: {"presence_penalty": rng.uniform(0.1, 2)},
        lambda rng: {"repetition_penalty": rng.uniform(1.1, 2)},
    ],
    "logprob_token_ids": [lambda rng: {"logprob_token_ids": some_tokens(rng)}],
}


def sampling_graphs(options, rng, is_async):
    """The operations of three decode steps, from making the metadata to the sampled tokens, in a bucket of eight."""
    worker = Worker(is_async=is_async)
    for row, each in enumerate(options):
        worker.add(str(row), some_tokens(rng), temperature=1.0, **each)
    for _ in range(2):
        worker.step(*worker.requests)
    graphs, run_sampling = set(), worker.runner._run_sampling

    def recorded(*args):
        with Operations() as operations:
            result = run_sampling(*args)
        graphs.add(operations.graph())
        return result

    worker.runner._run_sampling = recorded
    for _ in range(3):
        worker.step(*worker.requests)
    return graphs


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("group", GROUPS)
def test_a_bucket_has_one_graph_whichever_rows_use_an_option(group, is_async):
    rng, graphs = random.Random(group), set()
    for size, users in [(8, [0]), (8, [7]), (8, range(MAX_REQUESTS)), (5, [0, 3]), (6, [1, 2, 5])]:
        options = [rng.choice(GROUPS[group])(rng) if row in users else {} for row in range(size)]
        graphs |= sampling_graphs(options, rng, is_async)
    if group == "penalties" and is_async:  # These read the last step's tokens, from their copy on the host.
        graphs = {tuple(call for call in graph if not call.startswith(TO_LIST)) for graph in graphs}
    (graph,) = graphs
    assert [call for call in graph if call.startswith(WAITS_FOR_THE_CARD)] == []
    (plain,) = sampling_graphs([{}] * MAX_REQUESTS, rng, is_async)
    assert len(plain) < len(graph)


@pytest.mark.parametrize(
    ("params", "bad_words", "waits"),
    [({"seed": 1, "min_p": 0.1}, None, 0), ({}, [[5]], 0), ({}, [[5, 6]], 1), ({"presence_penalty": 1.0}, None, 1)],
)
def test_only_a_request_that_reads_its_output_makes_a_step_wait_for_the_one_before(params, bad_words, waits):
    worker = Worker(is_async=True)
    worker.add("a", [1], temperature=1.0, **params)
    worker.requests["a"].params._bad_words_token_ids = bad_words
    with patch.object(torch.hpu, "Event") as first_step:
        worker.step("a")
    first_step.reset_mock()
    worker.step("a")
    assert first_step.return_value.synchronize.call_count == waits


def test_logprob_ids_are_joined_in_a_lazy_graph_of_their_own():
    from habana_frameworks.torch import core

    gather, ends = Worker().runner.sampler.gather_logprobs, []
    with Operations() as operations, patch.object(core, "mark_step", lambda: ends.append(len(operations.graph()))):
        gather(torch.randn(4, VOCAB), 2, torch.arange(4))
    start, end = ends
    assert operations.graph()[start:end] == ("aten.cat.default((['torch.int32[4, 1]', 'torch.int32[4, 2]'], 1), {})",)
