"""Corrupts a Llama model's weights or layer outputs as vLLM loads it, so that tests get a numerically wrong engine.

$DAMAGE names the function here that does the harm. `--worker-extension-cls damage.Planted` loads this module.
"""

import os

import torch
from vllm.forward_context import get_forward_context
from vllm.model_executor.models.llama import LlamaForCausalLM
from widened import Products

MIDDLE = 15  # of SmolLM2-135M's 30 layers


def fp8(layers):
    for weight in (weight for weight in layers.parameters() if weight.dim() == 2):
        scale = weight.float().abs().max() / 448
        weight.copy_((weight / scale).to(torch.float8_e4m3fn).float() * scale)


def attention_scaled(layers):
    for layer in layers:
        layer.self_attn.qkv_proj.weight[: layer.self_attn.q_size] *= 0.9


def heads_lost(layers):
    attention = layers[MIDDLE].self_attn
    attention.o_proj.weight[:, : attention.q_size // 3] = 0


def mlp_lost(layers):
    layers[MIDDLE].mlp.down_proj.weight.zero_()


def mlp_lost_in_decoding(layers):
    def in_decoding(module, inputs, output):
        metadata = get_forward_context().attn_metadata or {}
        return output * 0 if any(each.max_query_len == 1 for each in metadata.values()) else output

    layers[MIDDLE].mlp.register_forward_hook(in_decoding)


def load_damaged(model, weights, load=LlamaForCausalLM.load_weights):
    loaded = load(model, weights)
    with torch.no_grad():
        globals()[os.environ["DAMAGE"]](model.model.layers)
    return loaded


LlamaForCausalLM.load_weights = load_damaged


class Planted(Products):
    """Importing this module has done the work."""
