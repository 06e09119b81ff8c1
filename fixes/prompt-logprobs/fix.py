"""Make `prompt_logprobs` work on vllm-gaudi, whether the hidden states are flat, padded or merged.

Each chunk of a prompt is scored straight after its forward pass.
"""

import itertools
import logging
from typing import Any

from fixkit import BATCH, PROFILES, RUNNER, Fix, Has, Mentions, Stock, Takes

FIX = Fix(
    order=120,
    profiles=PROFILES,
    needs=("gather-logprobs-int32",),
    relies_on=(
        Mentions(f"{RUNNER}.sample_tokens", "_prepare_inputs _execute_model_generic _get_prompt_logprobs_dict"),
        Mentions(f"{RUNNER}._execute_model_generic", "non_flattened_hidden_states compute_logits"),
        Takes(f"{RUNNER}._gather_prompt_logprobs_hpu", "self logprobs num_prompt_logprobs token_ids"),
        Has(RUNNER, "requests model sampler use_merged_prefill"),
        Has(BATCH, "num_prompt_logprobs vocab_size"),
        Has("vllm_gaudi.v1.worker.hpu_model_runner:PrefillInputData", "request_ids token_ids"),
        Has("vllm_gaudi.v1.worker.hpu_input_batch:CachedRequestState", "prompt_token_ids num_computed_tokens"),
        Has("vllm.v1.outputs:LogprobsTensors", "empty_cpu logprob_token_ids logprobs selected_token_ranks"),
    ),
)

logger = logging.getLogger("vllm.fleet_fixes")


@FIX.wraps(f"{RUNNER}._prepare_inputs")
def note_forwards(stock: Stock, self: Any, scheduler_output: Any, *args: Any, **kwargs: Any) -> Any:
    inputs = stock(self, scheduler_output, *args, **kwargs)
    (prefills, _), _ = inputs
    # Keyed by the input tensor, which is all that tells a forward whose tokens it runs.
    self._fleet_prompt_chunks = {
        id(token_ids): {req_id: scheduler_output.num_scheduled_tokens[req_id] for req_id in req_ids}
        for token_ids, req_ids in zip(prefills.token_ids, prefills.request_ids, strict=True)
        if not self.input_batch.num_prompt_logprobs.keys().isdisjoint(req_ids)
    }
    self._fleet_scored_prompts = {}
    return inputs


@FIX.wraps(f"{RUNNER}._execute_model_generic")
def score_after_forward(stock: Stock, self: Any, token_ids: Any, *args: Any, **kwargs: Any) -> Any:
    outputs = stock(self, token_ids, *args, **kwargs)
    chunks = getattr(self, "_fleet_prompt_chunks", {}).pop(id(token_ids), None)
    if chunks is None:
        return outputs

    from .scoring import score_chunk

    hidden = outputs[0]
    flat = hidden.reshape(-1, hidden.shape[-1])
    strides = chunks.values() if self.use_merged_prefill else [token_ids.shape[-1]] * len(chunks)
    for (req_id, length), offset in zip(chunks.items(), itertools.accumulate(strides, initial=0), strict=False):
        if req_id not in self.input_batch.num_prompt_logprobs:
            continue
        if len(flat) != token_ids.numel():
            logger.error("No prompt logprobs for %s: %s states for %s tokens", req_id, hidden.shape, token_ids.shape)
        elif (scores := score_chunk(self, req_id, flat, offset, length)) is not None:
            self._fleet_scored_prompts[req_id] = scores

    # Upstream goes on to take element i for request i, and a merged batch has only one.
    if len(hidden) < len(chunks):
        return flat[:1].expand(len(chunks), -1), *outputs[1:]
    return outputs


@FIX.wraps(f"{RUNNER}._get_prompt_logprobs_dict")
def hand_over(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    scored = vars(self).pop("_fleet_scored_prompts", {})
    for req_id in scored:
        del self.input_batch.num_prompt_logprobs[req_id]
    return scored
