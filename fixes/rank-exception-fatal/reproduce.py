"""Reproduces the bug that rank-exception-fatal fixes: a worker rank carries on after an exception."""

from selftest import reproduction
from selftest.ranks import SURVIVED, serve


@reproduction(wrong=(["worked"], SURVIVED), right=([], 1))
def rank_one_after_failing_a_call_that_rank_zero_answers() -> object:
    return serve([("fail", 0), ("work", 0)], rank=1)
