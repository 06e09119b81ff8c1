"""Make a request's `seed` give the same tokens under any load.

The sampling noise is computed on the card, from the seed and the index of the token being drawn.
"""

import copy
import dataclasses
from typing import Any

from fixkit import BATCH, PROFILES, RUNNER, VLLMS_SAMPLER, Fix, Has, Imports, Mentions, Overlay, Stock, requests

SAMPLER = "vllm.v1.sample.ops.topk_topp_sampler"

FIX = Fix(
    order=140,
    profiles=PROFILES,
    relies_on=(
        *requests.RELIES_ON,
        *VLLMS_SAMPLER,
        Has(BATCH, "is_spec_decode"),
        Has(RUNNER, "speculative_config"),
        Has("vllm.sampling_params:SamplingParams", "seed sampling_type"),
        Has("vllm.v1.sample.metadata:SamplingMetadata", "generators"),
        Mentions(f"{RUNNER}._update_states", "scheduled_new_reqs sampling_type RANDOM_SEED"),
        Imports("vllm.v1.sample.sampler", f"{SAMPLER}:TopKTopPSampler"),
        Mentions(f"{SAMPLER}:TopKTopPSampler.forward_native", "random_sample"),
    ),
)
requests.track(FIX)


@FIX.wraps(f"{RUNNER}._update_states")
def without_generators(stock: Stock, self: Any, scheduler_output: Any) -> Any:
    if self.speculative_config or not scheduler_output.scheduled_new_reqs:
        return stock(self, scheduler_output)
    new = [as_unseeded(request) for request in scheduler_output.scheduled_new_reqs]
    return stock(self, Overlay(scheduler_output, scheduled_new_reqs=new))


def as_unseeded(request: Any) -> Any:
    """The request with its seed, but without the sampling type for which upstream creates a device generator."""
    from vllm.sampling_params import SamplingType

    if request.sampling_params is None or request.sampling_params.sampling_type != SamplingType.RANDOM_SEED:
        return request
    params = copy.copy(request.sampling_params)
    params.sampling_type = SamplingType.RANDOM
    return Overlay(request, sampling_params=params)


@FIX.wraps(f"{BATCH}.make_selective_sampling_metadata")
def with_seeds(stock: Stock, self: Any, req_id_output_token_ids: requests.Selection, *args: Any, **kwargs: Any) -> Any:
    metadata = stock(self, req_id_output_token_ids, *args, **kwargs)
    if self.is_spec_decode:
        return metadata
    draws = requests.draws(self, req_id_output_token_ids)
    if not (seeded := [draw for draw in draws if draw.params.seed is not None and draw.params.temperature > 0]):
        return metadata

    from .noise import seeds_of

    # The seeds travel in the generators' place. A sampler that this fix has not reached fails on them, and so cannot
    # ignore them in silence.
    return dataclasses.replace(metadata, generators=seeds_of(seeded, len(req_id_output_token_ids), self.device))


@FIX.wraps(f"{SAMPLER}:random_sample")
def sample_with_seeds(stock: Stock, probs: Any, generators: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(generators, dict):
        return stock(probs, generators, *args, **kwargs)

    import torch

    # This draw comes first, because upstream divides `probs` in place.
    seeded = generators.sample(probs)
    return torch.where(generators.is_seeded, seeded, stock(probs, {}, *args, **kwargs))
