"""Draw a seeded request's noise on the host, from its seed and the index of the token being drawn."""

import copy
import dataclasses
from typing import Any

from fixkit import BATCH, PROFILES, RUNNER, Fix, Has, Mentions, Overlay, Stock, requests

SAMPLER = "vllm.v1.sample.ops.topk_topp_sampler"

FIX = Fix(
    order=140,
    profiles=PROFILES,
    relies_on=(
        *requests.RELIES_ON,
        Has(BATCH, "is_spec_decode"),
        Has(RUNNER, "speculative_config"),
        Has("vllm.sampling_params:SamplingParams", "seed sampling_type"),
        Has("vllm.v1.sample.metadata:SamplingMetadata", "generators"),
        Mentions(f"{RUNNER}._update_states", "scheduled_new_reqs sampling_type RANDOM_SEED"),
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
def with_noise(stock: Stock, self: Any, req_id_output_token_ids: requests.Selection, *args: Any, **kwargs: Any) -> Any:
    metadata = stock(self, req_id_output_token_ids, *args, **kwargs)
    if self.is_spec_decode:
        return metadata
    # The noise travels in the generators' place, so that the sampler, which may be compiled, sees only tensors.
    noise = {
        draw.row: exponential_noise(draw.params.seed, draw.outputs_so_far, self.vocab_size).to(self.device)
        for draw in requests.draws(self, req_id_output_token_ids)
        if draw.params.seed is not None and draw.params.temperature > 0
    }
    return dataclasses.replace(metadata, generators=noise) if noise else metadata


def exponential_noise(seed: int, index: int, size: int) -> Any:
    import numpy
    import torch

    noise = numpy.random.default_rng([seed % 2**64, index % 2**64]).standard_exponential(size)
    # Never zero: a masked token would score 0/0, and argmax picks a NaN.
    return torch.from_numpy(noise).float().clamp_min_(1e-30)


@FIX.wraps(f"{SAMPLER}:random_sample")
def sample_with_noise(stock: Stock, probs: Any, generators: dict[int, Any], *args: Any, **kwargs: Any) -> Any:
    import torch

    noise = {row: each for row, each in generators.items() if isinstance(each, torch.Tensor)}
    # First, because upstream divides `probs` in place.
    seeded = {row: (probs[row] / each).argmax() for row, each in noise.items()}
    tokens = stock(probs, {row: each for row, each in generators.items() if row not in noise}, *args, **kwargs)
    for row, token in seeded.items():
        tokens[row] = token
    return tokens
