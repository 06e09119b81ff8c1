"""Reproduces the bug that qwen35-dense-ranks fixes: on two ranks, each layer of a dense Qwen3.5 doubles the batch."""

import sys
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from selftest import reproduction


class Layer(torch.nn.Module):
    use_attn_reduce_scatter_for_moe = False

    def forward(self, positions: torch.Tensor, hidden_states: torch.Tensor, residual: object) -> object:
        return hidden_states, hidden_states


@reproduction(wrong=[8, 16, 2], right=[1, 16, 2])
def the_shape_of_one_prompt_after_two_layers_on_two_ranks() -> object:
    from vllm.model_executor.models import qwen3_next
    from vllm_gaudi.models import qwen3_next as plugins_models
    from vllm_gaudi.v1.worker import hpu_model_runner

    # Qwen3.5 inherits this class's loop. Its own module and Llama 4's are stood in for, since they need torchvision.
    loop = qwen3_next.Qwen3NextModel
    with_images: dict[str, Any] = {
        "vllm.model_executor.models.qwen3_5": SimpleNamespace(Qwen3_5Model=loop),
        "vllm_gaudi.models.llama4": mock.Mock(is_hpu_llama4_model=lambda model: False),
    }
    outer, model = torch.nn.Module(), loop.__new__(loop)
    torch.nn.Module.__init__(model)
    vars(model).update(layers=[Layer(), Layer()], start_layer=0, end_layer=2, norm=lambda *both: both)
    outer.model, model.config = model, SimpleNamespace(hidden_size=2)
    config = SimpleNamespace(
        model_config=SimpleNamespace(hf_config=SimpleNamespace(model_type="qwen3_5")),
        parallel_config=SimpleNamespace(tensor_parallel_size=2),
    )
    stage = SimpleNamespace(is_first_rank=True, is_last_rank=True)
    with (
        mock.patch.dict(sys.modules, with_images),
        mock.patch.object(hpu_model_runner, "maybe_set_chunked_attention_layers"),
        mock.patch.object(qwen3_next, "tensor_model_parallel_all_gather", lambda own, dim: torch.cat([own, own], dim)),
        mock.patch.object(qwen3_next, "get_pp_group", return_value=stage),
        mock.patch.object(plugins_models, "get_pp_group", return_value=stage),
    ):
        hpu_model_runner.apply_model_specific_patches(SimpleNamespace(model=outer, vllm_config=config))
        return list(model.forward(None, torch.arange(16), None, torch.zeros(1, 16, 2)).shape)
