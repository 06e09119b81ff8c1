"""Runs the image handling of vllm-gaudi's real model runner on a CPU, with a fake model whose images are numbers."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from selftest.cpu import hpu_is_cpu
from selftest.runner import MAX_TOKENS, CountingModel, make_runner


class SeeingModel(CountingModel):
    """Fakes a vision model. It embeds a prompt as its first three tokens' values, then `positions.dim()`."""

    def __init__(self) -> None:
        super().__init__(flat=True)
        self.encoded: list[list[int]] = []  # the images of each call to the encoder
        self.pooler = Pooler()

    def get_mrope_input_positions(self, tokens: list[int], features: object) -> tuple[torch.Tensor, int]:
        return torch.arange(len(tokens)).expand(3, -1), 0

    def embed_multimodal(self, pixels: torch.Tensor, **_: object) -> list[torch.Tensor]:
        self.encoded.append(pixels.tolist())
        return list(pixels.view(-1, 1, 1))

    def embed_input_ids(self, ids: torch.Tensor, multimodal_embeddings: Any, is_multimodal: Any) -> torch.Tensor:
        return ids.view(-1, 1).index_put((is_multimodal,), torch.cat(multimodal_embeddings))

    def forward(self, input_ids: torch.Tensor, **inputs: Any) -> torch.Tensor:
        values = inputs.get("inputs_embeds", input_ids).flatten()[:3].tolist()
        return torch.tensor([[*values, inputs["positions"].dim()]])


class Pooler:
    def get_pooling_updates(self, task: str) -> Any:
        return SimpleNamespace(apply=lambda params: None)

    def __call__(self, hidden_states: torch.Tensor, pooling_metadata: object) -> torch.Tensor:
        return hidden_states


def image(number: int, patches: int | None = None, modality: str = "image") -> Any:
    """Build the input for an image that is a prompt's third token. It has a grid only if `patches` is given."""
    from vllm.multimodal import inputs

    fields = {"pixels": number} | ({f"{modality}_grid_thw": [1, 2, patches // 2]} if patches else {})
    data = {
        name: inputs.MultiModalFieldElem(torch.tensor(value), inputs.MultiModalBatchedField())
        for name, value in fields.items()
    }
    return inputs.MultiModalFeatureSpec(
        inputs.MultiModalKwargsItem(data), modality, str(number), inputs.PlaceholderRange(2, 1)
    )


def seeing_runner(**settings: Any) -> Any:
    with hpu_is_cpu():
        runner = make_runner(SeeingModel(), is_async=False, merged=False)
        mask = runner._make_buffer(MAX_TOKENS, dtype=torch.bool)
    vars(runner).update(
        settings,
        supports_mm_inputs=True,
        is_multimodal_raw_input_supported=False,
        is_mm_embed=mask,
        encoder_cache={},
        attn_backend_name="",
    )
    return runner


def encoder_calls(*requests: Sequence[Any]) -> list[list[int]]:
    """Encode these requests' images in one step, and return the images that each call to the encoder was given."""
    runner = seeing_runner()
    runner.requests = {str(row): SimpleNamespace(mm_features=images) for row, images in enumerate(requests)}
    runner._execute_mm_encoder(None, list(runner.requests))
    wanted = {each.identifier: int(each.identifier) for images in requests for each in images}
    assert {name: int(encoding) for name, encoding in runner.encoder_cache.items()} == wanted
    calls: list[list[int]] = runner.model.encoded
    return calls


def embed(*requests: Sequence[int], mrope: bool) -> list[list[int]]:
    """Embed the prompt 1, 2, 0 once for each list of images, in one step."""
    from vllm.pooling_params import PoolingParams
    from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput

    runner = seeing_runner(is_pooling_model=True, uses_mrope=mrope, prefill_use_fusedsdpa=True, is_causal=True)
    step = SchedulerOutput.make_empty()
    for row, numbers in enumerate(requests):
        images, params = [image(number) for number in numbers], PoolingParams(task="embed")
        step.scheduled_new_reqs.append(NewRequestData(str(row), [1, 2, 0], images, None, params, ([row],), 0, None))
        step.num_scheduled_tokens[str(row)] = 3
        step.total_num_scheduled_tokens += 3
    with hpu_is_cpu():
        return [vector.tolist() for vector in runner.execute_model(step).pooler_output]
