"""Prints how far a tiny Gemma 4's hidden states with fast prefill are from those without it.

Run it as a program with the model's folder, and with shim/ (the fake Gaudi bridge) on PYTHONPATH. It builds the real
model with random weights inside vllm-gaudi's adapter, and calls it twice. It starts no engine.
"""

import sys

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader.utils import initialize_model

PADDED = 384
LENGTHS = [300, 7, 0]  # beyond the window, inside it, and a row of padding


def adapter_with_caches(config):
    from vllm_gaudi.extension import environment, runtime
    from vllm_gaudi.v1.worker.hpu_model_runner import HpuModelAdapter

    environment.set_vllm_config(config)
    runtime.finalize_config()
    init_distributed_environment(1, 0, "tcp://127.0.0.1:1", 0, "hccl")  # The shim meets through a file instead.
    initialize_model_parallel()
    model = initialize_model(config)
    for weight in model.parameters():
        weight.normal_(std=weight.size(-1) ** -0.5) if weight.dim() > 1 else weight.fill_(0.5)
    layers = config.compilation_config.static_forward_context
    for layer in layers.values():
        own = torch.zeros(2, len(LENGTHS) * PADDED + 1, layer.num_kv_heads, layer.head_size)
        shared = layers.get(layer.kv_sharing_target_layer_name)
        layer.kv_cache = shared.kv_cache if shared else (*own, None, None)
    return HpuModelAdapter(model, config)


def last_hidden_states(adapter, tokens):
    from vllm_gaudi.v1.worker.hpu_model_runner import HPUAttentionMetadataV1, trim_attn_metadata

    lengths = torch.tensor(LENGTHS, dtype=torch.int32)
    positions = torch.arange(PADDED).expand(tokens.shape)
    is_padding = positions >= lengths[:, None]
    metadata = HPUAttentionMetadataV1.make_prefill_metadata(
        seq_lens_tensor=lengths,
        context_lens_tensor=torch.zeros_like(lengths),
        slot_mapping=torch.arange(tokens.numel()).view(tokens.shape).masked_fill(is_padding, -1),
        block_list=None,
        attn_bias=None,
        block_size=128,
    )
    hidden = adapter.forward(
        input_ids=tokens, positions=positions.masked_fill(is_padding, -1), attn_metadata=trim_attn_metadata(metadata)
    )
    return hidden.view(*tokens.shape, -1)[[0, 1], lengths[:2] - 1]


@torch.no_grad()
def main(folder):
    options = {"dtype": "float32", "max_model_len": 2048, "language_model_only": True, "kv_sharing_fast_prefill": True}
    config = EngineArgs(model=folder, **options).create_engine_config()
    torch.manual_seed(0)
    with set_current_vllm_config(config):
        adapter = adapter_with_caches(config)
    model, tokens = adapter.model.language_model.model, torch.randint(30, 280, (len(LENGTHS), PADDED))
    sizes = []
    model.layers[-1].register_forward_hook(lambda layer, inputs, outputs: sizes.append(len(outputs[0])))
    fast = last_hidden_states(adapter, tokens)
    model.fast_prefill_enabled = False
    print(*sizes, float((fast - last_hidden_states(adapter, tokens)).abs().max()))


if __name__ == "__main__":
    main(sys.argv[1])
