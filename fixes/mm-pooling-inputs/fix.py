"""Patches vllm-gaudi to give an embedding model its images and M-RoPE positions, as it does a generating model."""

from typing import Any

from fixkit import RUNNER, Fix, Mentions, Overlay, Stock, Takes

FIX = Fix(
    # It comes early, so that its views of the runner reach only upstream's code, and no other fix's wrapper.
    order=11,
    relies_on=(
        Mentions(f"{RUNNER}._update_states", "uses_mrope get_mrope_input_positions"),
        Mentions(f"{RUNNER}.execute_model", "is_pooling_model _prepare_inputs_for_pooling model forward"),
        Takes(f"{RUNNER}._get_model_mm_inputs", "self token_ids total_num_scheduled_tokens scheduler_output req_ids"),
        Takes(f"{RUNNER}._align_and_pad_mrope_positions", "self req_ids context_lens query_lens bucketing padding_gen"),
    ),
)


@FIX.wraps(f"{RUNNER}._update_states")
def find_mrope_on_the_model_itself(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    # Upstream looks inside an adapter, which only a model that generates is put into.
    if self.is_pooling_model and hasattr(self.model, "get_mrope_input_positions"):
        self = Overlay(self, model=Overlay(self.model, model=self.model))
    return stock(self, *args, **kwargs)


@FIX.wraps(f"{RUNNER}.execute_model")
def with_media_and_positions(stock: Stock, self: Any, scheduler_output: Any, *args: Any, **kwargs: Any) -> Any:
    if not (self.is_pooling_model and (self.supports_mm_inputs or self.uses_mrope)):
        return stock(self, scheduler_output, *args, **kwargs)
    waiting: list[str] = []

    def prepare(*args: Any, **kwargs: Any) -> Any:
        # Upstream calls the model once for each of these entries, in order. An entry starts with its request's id.
        entries = self._prepare_inputs_for_pooling(*args, **kwargs)
        waiting.extend(entry[0] for entry in entries)
        return entries

    def forward(**inputs: Any) -> Any:
        return self.model.forward(
            **inputs | missing_inputs(self, scheduler_output, waiting.pop(0), inputs["input_ids"])
        )

    view = Overlay(self, _prepare_inputs_for_pooling=prepare, model=Overlay(self.model, forward=forward))
    return stock(view, scheduler_output, *args, **kwargs)


def missing_inputs(runner: Any, step: Any, req_id: str, token_ids: Any) -> dict[str, Any]:
    """Build them just before the model runs, since Qwen3-VL keeps part of an image's encoding for its next call."""
    request, padded_length = runner.requests[req_id], token_ids.size(-1)
    inputs = {}
    if runner.uses_mrope:
        lengths = [request.num_computed_tokens], [step.num_scheduled_tokens[req_id]]
        positions = runner._align_and_pad_mrope_positions([req_id], *lengths, (1, padded_length), -1)
        inputs["positions"] = positions.to(runner.device, non_blocking=True)
    if request.mm_features:
        inputs["inputs_embeds"], others = runner._get_model_mm_inputs(token_ids, padded_length, step, [req_id])
        inputs.update(others or {})
    return inputs
