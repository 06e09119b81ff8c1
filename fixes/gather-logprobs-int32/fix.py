"""Concatenate the token ids of top logprobs as int32, in a graph of their own, to keep them from being corrupted.

Upstream concatenates them as int64, which Gaudi's lazy mode is reported to get wrong.
"""

from typing import Any

from fixkit import PROFILES, RUNNER, VLLMS_SAMPLER, Fix, Has, Mentions, Stock

FIX = Fix(
    order=110,
    profiles=PROFILES,
    relies_on=(
        *VLLMS_SAMPLER,
        # The plugin installs its function over vLLM's, and only while vLLM's own calls mark_unbacked.
        Mentions("vllm_gaudi.patches:_patch_gather_logprobs", "_hpu_gather_logprobs gather_logprobs"),
        Mentions("vllm.v1.sample.sampler:Sampler.gather_logprobs", "mark_unbacked"),
        Has("vllm.v1.outputs:LogprobsTensors", "logprob_token_ids logprobs selected_token_ranks"),
    ),
)


@FIX.wraps("vllm_gaudi.patches:_hpu_gather_logprobs")
def for_samples(stock: Stock, logprobs: Any, num_logprobs: int, token_ids: Any) -> Any:
    return chosen_and_best(logprobs, num_logprobs, token_ids)


@FIX.wraps(f"{RUNNER}._gather_prompt_logprobs_hpu")
def for_prompts(stock: Stock, self: Any, logprobs: Any, num_prompt_logprobs: int, token_ids: Any) -> Any:
    return chosen_and_best(logprobs, num_prompt_logprobs, token_ids)


def chosen_and_best(table: Any, count: int, chosen: Any) -> Any:
    """The workaround depends on the order of operations: keep upstream's but for the join, with no host sync."""
    import torch
    from fixkit.card import join_columns
    from vllm.v1.outputs import LogprobsTensors

    best = table.topk(count, dim=-1)
    column = chosen[:, None]
    own = table.gather(-1, column)
    rank = table.ge(own).sum(-1)
    return LogprobsTensors(
        logprob_token_ids=join_columns(column.to(torch.int32), best.indices.to(torch.int32)),
        logprobs=torch.cat([own, best.values], dim=1),
        selected_token_ranks=rank,
    )
