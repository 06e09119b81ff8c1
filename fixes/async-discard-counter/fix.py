"""Stop vllm-gaudi's async scheduler from crashing when it drops an unexpected token, as after a preemption.

It reads a flag that vLLM 0.26.0 lacks, so this patch uses that version's counter instead.
"""

from typing import Any

from fixkit import Fix, Has, Mentions, Stock

UPDATE = "vllm_gaudi.v1.core.sched.hpu_async_scheduler:HPUAsyncScheduler._update_request_with_output"

FIX = Fix(
    order=80,
    profiles=("v0.26.0",),
    needed_if=Mentions(UPDATE, "discard_latest_async_tokens"),
    relies_on=(Has("vllm.v1.request:Request", "num_output_placeholders async_tokens_to_discard"),),
)


@FIX.wraps(UPDATE)
def count_discards(stock: Stock, self: Any, request: Any, new_token_ids: list[int]) -> Any:
    if request.num_output_placeholders or not new_token_ids:
        return stock(self, request, new_token_ids)
    # Left as it is, the counter would discard a later, valid output in place of this one.
    request.async_tokens_to_discard = max(0, request.async_tokens_to_discard - 1)
    return [], False
