"""Make vllm-gaudi obey logit_bias, min_tokens and min_p, by applying each request's values to its own logits rows."""

import copy
import dataclasses
from typing import Any

from fixkit import BATCH, PROFILES, VLLMS_SAMPLER, Fix, Has, Mentions, Stock, requests

FIX = Fix(
    order=60,
    profiles=PROFILES,
    relies_on=(
        *requests.RELIES_ON,
        *VLLMS_SAMPLER,
        Has("vllm.sampling_params:SamplingParams", "logit_bias min_tokens min_p all_stop_token_ids"),
        Has("vllm.v1.sample.metadata:SamplingMetadata", "logitsprocs"),
        Mentions("vllm.v1.sample.sampler:Sampler.apply_logits_processors", "non_argmax_invariant apply"),
        Mentions("vllm.v1.sample.sampler:Sampler.sample", "argmax_invariant apply"),
    ),
)
requests.track(FIX)

# vLLM's own processors get no updates on Gaudi today. If a release feeds them, they must not act a second time.
REPLACED = {"LogitBiasLogitsProcessor", "MinTokensLogitsProcessor", "MinPLogitsProcessor"}


@FIX.wraps(f"{BATCH}.make_selective_sampling_metadata")
def with_processors(
    stock: Stock, self: Any, req_id_output_token_ids: requests.Selection, *args: Any, **kwargs: Any
) -> Any:
    from .processors import for_draws

    metadata = stock(self, req_id_output_token_ids, *args, **kwargs)
    draws = list(requests.draws(self, req_id_output_token_ids))
    before, after = for_draws(draws, len(req_id_output_token_ids), self.vocab_size, self.device)
    if not before:
        return metadata
    processors = copy.copy(metadata.logitsprocs)
    processors.non_argmax_invariant = before + custom(processors.non_argmax_invariant)
    processors.argmax_invariant = after + custom(processors.argmax_invariant)
    return dataclasses.replace(metadata, logitsprocs=processors)


def custom(processors: list[Any]) -> list[Any]:
    return [processor for processor in processors if type(processor).__name__ not in REPLACED]
