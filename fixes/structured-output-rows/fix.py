"""Patches vllm-gaudi so that, in a step with structured outputs, the sampler gets requests in their logits' order.

Otherwise requests are sampled with each other's settings.
"""

from typing import Any

from fixkit import BATCH, PROFILES, RUNNER, Fix, Has, Mentions, Stock

FIX = Fix(
    order=30,
    profiles=PROFILES,
    relies_on=(
        Mentions(f"{RUNNER}.sample_tokens", "use_structured_output _run_sampling logits_decode logits_prompt"),
        Has(BATCH, "req_id_to_index"),
    ),
)


@FIX.wraps(f"{RUNNER}._run_sampling")
def in_row_order(
    stock: Stock, self: Any, batch_changed: bool, logits_device: Any, request_ids: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if self.use_structured_output and request_ids is not None:
        request_ids = sorted(request_ids, key=self.input_batch.req_id_to_index.__getitem__)
    return stock(self, batch_changed, logits_device, request_ids, *args, **kwargs)
