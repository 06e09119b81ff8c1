"""In a step with structured outputs, match grammar masks, sampling settings and logprobs to the right logits rows.

vllm-gaudi assumes one row for each request, but an unfinished prompt chunk may have none.
"""

from typing import Any

from fixkit import BATCH, PROFILES, RUNNER, Fix, Has, Mentions, Overlay, Stock

FIX = Fix(
    order=40,
    profiles=PROFILES,
    # More chunks now yield no logits, and with tensor parallelism an empty tensor must not be gathered.
    needs=("structured-output-rows", "logits-empty-guard"),
    relies_on=(
        Mentions(f"{RUNNER}.sample_tokens", "_prepare_inputs apply_grammar_bitmask _run_sampling"),
        Mentions(f"{RUNNER}.sample_tokens", "_build_logprobs_output use_structured_output"),
        Mentions(f"{RUNNER}._prepare_inputs", "_prepare_prefill_inputs"),
        Mentions(f"{RUNNER}.apply_grammar_bitmask", "input_batch req_id_to_index"),
        Has(RUNNER, "speculative_config"),
        Has(BATCH, "req_ids"),
        Has("vllm_gaudi.v1.worker.hpu_model_runner:PrefillInputData", "logits_requests"),
        Has("vllm.v1.core.sched.output:GrammarOutput", "structured_output_request_ids grammar_bitmask"),
    ),
)


def stacked_owners(runner: Any) -> list[str] | None:
    """The request of each stacked logits row, or None if this step is left to upstream."""
    if not runner.use_structured_output or runner.speculative_config:
        return None
    return getattr(runner, "_fleet_row_owners", None)


@FIX.wraps(f"{RUNNER}._prepare_inputs")
def note_owners(
    stock: Stock, self: Any, scheduler_output: Any, num_prefills: int, num_decodes: int, *args: Any, **kwargs: Any
) -> Any:
    if not self.speculative_config:
        # Upstream sets this later in the step. Last step's value would give an unfinished chunk a token.
        self.use_structured_output = False
    inputs = stock(self, scheduler_output, num_prefills, num_decodes, *args, **kwargs)
    (prefills, _), _ = inputs
    prompts = [req_id for forward in prefills.logits_requests for req_id in forward]
    self._fleet_row_owners = self.input_batch.req_ids[:num_decodes] + prompts
    return inputs


@FIX.wraps(f"{RUNNER}.apply_grammar_bitmask")
def mask_owners(stock: Stock, self: Any, scheduler_output: Any, grammar_output: Any, logits: Any) -> Any:
    owners = stacked_owners(self)
    if owners is None:
        return stock(self, scheduler_output, grammar_output, logits)
    rows = {req_id: row for row, req_id in enumerate(owners)}
    masked = {at: req_id for at, req_id in enumerate(grammar_output.structured_output_request_ids) if req_id in rows}
    if not masked:
        return None
    grammar = Overlay(
        grammar_output,
        structured_output_request_ids=list(masked.values()),
        grammar_bitmask=grammar_output.grammar_bitmask[list(masked)],
    )
    batch = Overlay(self.input_batch, req_id_to_index=rows, req_ids=owners)
    return stock(Overlay(self, input_batch=batch), scheduler_output, grammar, logits)


@FIX.wraps(f"{RUNNER}._run_sampling")
def sample_owners(
    stock: Stock, self: Any, batch_changed: bool, logits_device: Any, request_ids: Any = None, *args: Any, **kwargs: Any
) -> Any:
    owners = stacked_owners(self)
    if owners == []:
        import torch
        from vllm.v1.outputs import SamplerOutput

        nothing = logits_device.new_empty((0, 1), dtype=torch.int32)
        return SamplerOutput(sampled_token_ids=nothing, logprobs_tensors=None), None
    return stock(self, batch_changed, logits_device, owners or request_ids, *args, **kwargs)


@FIX.wraps(f"{RUNNER}._build_logprobs_output")
def logprobs_of_owners(stock: Stock, self: Any, logprobs_segments: Any, *args: Any, **kwargs: Any) -> Any:
    owners = stacked_owners(self)
    if owners is not None:
        logprobs_segments = [(owners, tensors) for _, tensors in logprobs_segments]
    return stock(self, logprobs_segments, *args, **kwargs)
