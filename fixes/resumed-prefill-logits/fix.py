"""Stop vllm-gaudi from repeating the end of a reply when a preempted request resumes with a prefix-cache hit.

The patch counts the request's earlier output as prompt, which vllm-gaudi otherwise does only if nothing is cached.
"""

from typing import Any

from fixkit import BATCH, PROFILES, RUNNER, Fix, Has, Mentions, Stock

FIX = Fix(
    order=90,
    profiles=PROFILES,
    relies_on=(
        Has(BATCH, "num_prompt_tokens req_id_to_index"),
        Has("vllm_gaudi.v1.worker.hpu_input_batch:CachedRequestState", "req_id num_tokens num_computed_tokens"),
        Mentions(f"{RUNNER}._extract_prefill_batch_contents", "num_prompt_tokens"),
    ),
)


@FIX.wraps(f"{BATCH}.add_request")
def output_as_prompt(stock: Stock, self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    added = stock(self, request, *args, **kwargs)
    # A decode that merely skipped a step has exactly one token left, and must stay a decode.
    if request.num_tokens - request.num_computed_tokens > 1:
        self.num_prompt_tokens[self.req_id_to_index[request.req_id]] = request.num_tokens
    return added
