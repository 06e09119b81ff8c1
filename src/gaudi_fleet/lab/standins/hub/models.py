"""Generates the model checkpoints of the fake Hugging Face Hub: valid files of a few kilobytes, which hold no model."""

from __future__ import annotations

import hashlib
import json
import struct
from dataclasses import dataclass

SHARDS, SHARD_BYTES = 3, 16384
SPECIAL_TOKENS = ("<pad>", "<eos>", "<bos>", "<unk>")
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message['role'] }}: {{ message['content'] }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
)


@dataclass(frozen=True)
class HubModel:
    architecture: str
    model_type: str
    context: int
    copies: tuple[str, ...] = ()  # files that hold the same weights again, for other runtimes


MODELS = {
    "google/gemma-4-31B-it": HubModel("Gemma4ForConditionalGeneration", "gemma4", 262144),
    "poolside/Laguna-S-2.1": HubModel("LagunaForCausalLM", "laguna", 1048576),
    "example/tiny-embedder": HubModel("BertModel", "bert", 8192),
    "example/tiny-reranker": HubModel("BertForSequenceClassification", "bert", 8192),
    "example/tiny-hybrid": HubModel("Qwen3NextForCausalLM", "qwen3_next", 262144),
    "example/duplicates": HubModel(
        "LlamaForCausalLM",
        "llama",
        131072,
        copies=("pytorch_model.bin", "original/model.safetensors", "metal/model.bin", "onnx/model.onnx", "model.gguf"),
    ),
}


def checkpoint(model: HubModel, seed: str) -> dict[str, bytes]:
    """Return the files of a model. Another seed gives other weights."""
    shards = {f"model.layers.{n}.weight": f"model-{n + 1:05}-of-{SHARDS:05}.safetensors" for n in range(SHARDS)}
    token_ids = {f"{token.strip('<>')}_token_id": n for n, token in enumerate(SPECIAL_TOKENS[:3])}
    documents = {
        "config.json": {
            "architectures": [model.architecture],
            "model_type": model.model_type,
            "max_position_embeddings": model.context,
            "dtype": "bfloat16",
            **token_ids,
        },
        "generation_config.json": token_ids,
        "model.safetensors.index.json": {"metadata": {"total_size": SHARDS * SHARD_BYTES}, "weight_map": shards},
        "tokenizer.json": _tokenizer(),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": model.context,
            "chat_template": CHAT_TEMPLATE,
            **{f"{token.strip('<>')}_token": token for token in SPECIAL_TOKENS},
        },
    }
    weights = {name: _safetensors(tensor, f"{model} {seed}") for tensor, name in shards.items()}
    return {
        **{name: json.dumps(document, indent=2).encode() for name, document in documents.items()},
        **weights,
        **dict.fromkeys(model.copies, b"".join(weights.values())),
    }


def _safetensors(tensor: str, seed: str) -> bytes:
    layout = {"dtype": "BF16", "shape": [SHARD_BYTES // 2], "data_offsets": [0, SHARD_BYTES]}
    header = json.dumps({"__metadata__": {"format": "pt"}, tensor: layout}).encode()
    header += b" " * (-len(header) % 8)
    return struct.pack("<Q", len(header)) + header + hashlib.shake_128(f"{seed} {tensor}".encode()).digest(SHARD_BYTES)


def _tokenizer() -> dict[str, object]:
    """Return a tokenizer with a token for each byte. Like Gemma's, it leaves adding `<bos>` to the chat template."""
    vocabulary = [*SPECIAL_TOKENS, *(f"<0x{byte:02X}>" for byte in range(256))]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    first, second = {"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": n, "content": token, **flags} for n, token in enumerate(SPECIAL_TOKENS)],
        "normalizer": None,
        "pre_tokenizer": None,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first],
            "pair": [first, second],
            "special_tokens": {},
        },
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "byte_fallback": True,
            "vocab": {token: n for n, token in enumerate(vocabulary)},
            "merges": [],
        },
    }
