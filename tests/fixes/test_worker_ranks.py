"""Tests our patch that makes a vLLM worker exit on an exception that it would otherwise only log.

The patch is rank-exception-fatal. A worker exits only if another rank answers the call that failed.
"""

import cloudpickle
import pytest
from selftest.ranks import SURVIVED, serve

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]


@pytest.mark.parametrize("output_rank", [1, None])
def test_a_failure_that_has_a_listener_is_answered(output_rank):
    events = ["answered ZeroDivisionError", "worked", "answered NoneType"]
    assert serve([("fail", output_rank), ("work", output_rank)], rank=1) == (events, SURVIVED)


def test_calls_that_another_rank_answers_still_run():
    pickled = cloudpickle.dumps(lambda worker: worker.work())
    assert serve([("work", 0), (pickled, 0)], rank=1) == (["worked", "worked"], SURVIVED)


def test_a_pickled_call_that_fails_ends_the_rank():
    assert serve([(cloudpickle.dumps(lambda worker: worker.fail()), 0), ("work", 0)], rank=1) == ([], 1)
