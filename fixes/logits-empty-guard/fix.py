"""Keep a logits tensor with no rows out of the tensor-parallel gather."""

from typing import Any

from fixkit import PROFILES, Fix, Has, Mentions, Stock

PROCESSOR = "vllm.model_executor.layers.logits_processor:LogitsProcessor"

FIX = Fix(
    order=100,
    profiles=PROFILES,
    relies_on=(Mentions(f"{PROCESSOR}._get_logits", "_gather_logits"), Has(PROCESSOR, "org_vocab_size")),
)


@FIX.wraps(f"{PROCESSOR}._gather_logits")
def skip_if_empty(stock: Stock, self: Any, logits: Any) -> Any:
    # By shape alone, so that every rank skips the collective or none does.
    if 0 in logits.shape[:-1]:
        return logits.new_empty((*logits.shape[:-1], self.org_vocab_size))
    return stock(self, logits)
