"""Reorder a step's prompts, so that one that fills prefix-cache blocks runs before those that read them as a hit."""

from typing import Any

from fixkit import BATCH, PROFILES, RUNNER, Fix, Has, Mentions, Stock, Takes

FIX = Fix(
    order=10,
    profiles=PROFILES,
    # Moving rows sets off the defects that these two repair.
    needs=("sampling-rows-refresh", "so-row-owners"),
    relies_on=(
        Mentions(f"{RUNNER}.sample_tokens", "_get_prompts_and_decodes"),
        Has(RUNNER, "input_batch use_prefix_caching"),
        Has("vllm_gaudi.v1.worker.hpu_model_runner:PromptDecodeInfo", "prompt_req_ids decode_req_ids"),
        Has(BATCH, "req_id_to_index num_computed_tokens_cpu"),
        Takes(f"{BATCH}.swap_states", "self i1 i2"),
    ),
)


@FIX.wraps(f"{RUNNER}._get_prompts_and_decodes")
def producers_first(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    split = stock(self, *args, **kwargs)
    if not self.use_prefix_caching:
        return split
    batch = self.input_batch
    # A block's producer has always computed less than its consumer. The sort is stable, so all ranks agree.
    order = sorted(split.prompt_req_ids, key=lambda id: batch.num_computed_tokens_cpu[batch.req_id_to_index[id]])
    if order == split.prompt_req_ids:
        return split
    for row, req_id in enumerate(order, start=len(split.decode_req_ids)):
        if batch.req_id_to_index[req_id] != row:
            batch.swap_states(row, batch.req_id_to_index[req_id])
    return stock(self, *args, **kwargs)
