"""Tests that patched vllm-gaudi refuses to start if its loader would skip a checkpoint tensor that the model needs.

The error must name only the tensors that matter.
"""

import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from server import DidNotStart, Setup
from tiny_models import GEMMA, LAGUNA

TEXT = "model.language_model"
SKIPPED_ON_PURPOSE = [
    "lm_head.weight",
    "model.audio_tower.layers.0.norm_out.weight",
    "model.embed_vision.embedding.weight",
    f"{TEXT}.layers.0.self_attn.rotary_emb.inv_freq",
    f"{TEXT}.layers.0.self_attn.q_zero_point",
    f"{TEXT}.layers.4.input_layernorm.weight",
]


def named_in_refusal(serve, setup, folder=None):
    with pytest.raises(DidNotStart) as refusal:
        serve(setup, folder)
    found = re.search(r"dropped by the loader of \w+: (.*?)\. The model", str(refusal.value))
    assert found, refusal.value
    return found[1].split(", ")


def test_lagunas_router_bias_is_named_when_its_own_fix_is_left_out(serve):
    names = named_in_refusal(serve, Setup(LAGUNA, without="moe-router-bias-load"))
    assert names == [f"model.layers.{layer}.mlp.experts.e_score_correction_bias" for layer in (1, 2, 3)]


def test_a_stray_tensor_in_gemma_is_named_and_those_skipped_on_purpose_are_not(serve, model_folder, tmp_path):
    stray = f"{TEXT}.layers.2.self_attn.sinks"
    folder = shutil.copytree(model_folder(GEMMA), tmp_path / "model")
    extra = {name: torch.ones(4) for name in (stray, *SKIPPED_ON_PURPOSE)}
    save_file(load_file(model_folder(GEMMA) / "model.safetensors") | extra, folder / "model.safetensors")
    assert named_in_refusal(serve, Setup(GEMMA), folder) == [stray]
