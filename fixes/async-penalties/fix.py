"""Patches vllm-gaudi so that sampling penalties and `bad_words` see a request's output under async scheduling.

It also applies the penalties with static tensor shapes.
"""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

from fixkit import BATCH, PROFILES, RUNNER, VLLMS_SAMPLER, Fix, Has, Mentions, Overlay, Stock, requests

OUTPUT = "vllm_gaudi.v1.worker.hpu_model_runner:AsyncHPUModelRunnerOutput"

FIX = Fix(
    # This comes before the other fixes of the sampling metadata, so that only upstream's code is given the overlay.
    order=15,
    profiles=PROFILES,
    relies_on=(
        *requests.RELIES_ON,
        *VLLMS_SAMPLER,
        Has(BATCH, "is_spec_decode no_penalties bad_words_token_ids prev_req_id_to_index"),
        Has(RUNNER, "input_batch use_async_scheduling"),
        Has(OUTPUT, "_sampled_token_ids_cpu _async_copy_ready_event"),
        Has("vllm_gaudi.v1.worker.hpu_input_batch:CachedRequestState", "output_token_ids"),
        Has("vllm.sampling_params:SamplingParams", "frequency_penalty presence_penalty repetition_penalty"),
        Has("vllm.sampling_params:SamplingParams", "bad_words_token_ids"),
        Has("vllm.v1.sample.metadata:SamplingMetadata", "logitsprocs"),
        Mentions(f"{BATCH}.make_selective_sampling_metadata", "no_penalties"),
        Mentions(f"{RUNNER}.sample_tokens", "AsyncHPUModelRunnerOutput prev_req_id_to_index"),
        # A request that comes back after a preemption or a missed step is sent its whole output by the scheduler.
        Mentions(f"{RUNNER}._update_states", "all_token_ids output_token_ids"),
        Mentions("vllm.v1.sample.sampler:Sampler.apply_logits_processors", "non_argmax_invariant apply"),
    ),
)
requests.track(FIX)


@FIX.wraps(f"{RUNNER}.sample_tokens")
def keep_last_output(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    output = stock(self, *args, **kwargs)
    if self.use_async_scheduling and output is not None:
        self.input_batch._fleet_last_output = output
    return output


@FIX.wraps(f"{BATCH}.make_selective_sampling_metadata")
def with_penalties(
    stock: Stock, self: Any, req_id_output_token_ids: requests.Selection, *args: Any, **kwargs: Any
) -> Any:
    if self.is_spec_decode or (self.no_penalties and not self.bad_words_token_ids):
        return stock(self, req_id_output_token_ids, *args, **kwargs)

    draws = list(requests.draws(self, req_id_output_token_ids))
    learn_last_tokens(self, [draw for draw in draws if is_penalised(draw.params) or has_long_bad_word(draw.params)])
    # Upstream's penalties would upload every prompt, and would compile a new graph for each length of output.
    metadata = stock(Overlay(self, no_penalties=True), req_id_output_token_ids, *args, **kwargs)
    if not (penalised := [draw for draw in draws if is_penalised(draw.params)]):
        return metadata

    from .penalties import for_draws

    # vLLM applies the penalties after all of its processors.
    penalties = for_draws(penalised, len(req_id_output_token_ids), self.vocab_size, self.device)
    processors = copy.copy(metadata.logitsprocs)
    processors.non_argmax_invariant = [*processors.non_argmax_invariant, penalties]
    return dataclasses.replace(metadata, logitsprocs=processors)


def is_penalised(params: Any) -> bool:
    return bool(params.frequency_penalty or params.presence_penalty or params.repetition_penalty != 1)


def has_long_bad_word(params: Any) -> bool:
    return any(len(word) > 1 for word in params.bad_words_token_ids or ())


def learn_last_tokens(batch: Any, draws: Sequence[requests.Draw]) -> None:
    """Add the token of the step before to each output that lacks it, which happens only under async scheduling.

    This waits for that step's copy to the host. The forward of this step has been launched by now, and runs meanwhile.
    """
    behind = [draw.request for draw in draws if len(draw.request.output_token_ids) < draw.outputs_so_far]
    if not behind:
        return
    last = batch._fleet_last_output
    last._async_copy_ready_event.synchronize()
    tokens = last._sampled_token_ids_cpu.tolist()
    for request in behind:
        request.output_token_ids.extend(tokens[batch.prev_req_id_to_index[request.req_id]])
