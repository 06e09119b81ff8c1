"""Reproduces the bug that async-discard-counter fixes: the async scheduler crashes on an unexpected token."""

from selftest import reproduction


@reproduction(wrong="AttributeError", right=([], False, 0))
def token_for_a_request_that_expects_none() -> object:
    from vllm.sampling_params import SamplingParams
    from vllm.v1.request import Request
    from vllm_gaudi.v1.core.sched.hpu_async_scheduler import HPUAsyncScheduler

    request = Request("a", [1], SamplingParams(), None)
    request.async_tokens_to_discard = 1
    tokens, stopped = object.__new__(HPUAsyncScheduler)._update_request_with_output(request, [5])
    return tokens, stopped, request.async_tokens_to_discard
