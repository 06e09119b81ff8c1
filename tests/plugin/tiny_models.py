"""Builds tiny Gemma 4 and Laguna checkpoints with random weights, for the tests to serve on a CPU.

Each has four narrow layers of the real model's kinds, and the real model's sliding window.
"""

import json

from reference import torch, transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

GEMMA, LAGUNA = "google/gemma-4-31B-it", "poolside/Laguna-S-2.1"
WINDOWS = {GEMMA: 1024, LAGUNA: 512}

SPECIAL = [
    *("<pad>", "<eos>", "<bos>", "<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"),
    *('<|"|>', "<|tool_response>", "<tool_response|>", "<think>", "</think>", "<tool_call>", "</tool_call>"),
    *("<assistant>", "<|image>", "<|image|>", "<image|>", "<|audio>", "<|audio|>", "<audio|>", "<|video|>"),
]
BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
VOCABULARY = [*SPECIAL, *BYTES, *(f"w{number}" for number in range(320 - len(SPECIAL) - len(BYTES)))]
ID = {token: number for number, token in enumerate(VOCABULARY)}
ORDINARY = range(len(SPECIAL), len(SPECIAL) + len(BYTES))
MEDIA_TOKENS = {
    "boi_token": "<|image>",
    "image_token": "<|image|>",
    "eoi_token": "<image|>",
    "boa_token": "<|audio>",
    "audio_token": "<|audio|>",
    "eoa_token": "<audio|>",
}
TEMPLATE = (
    "<bos>{% for m in messages %}<|turn>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ p.text if p.type == 'text' else '<|image|>' }}{% endfor %}{% endif %}<turn|>\n"
    "{% endfor %}<|turn>model\n"
)
PROCESSOR = {
    "processor_class": "Gemma4Processor",
    "image_processor": {"image_processor_type": "Gemma4ImageProcessor"},
    "video_processor": {"video_processor_type": "Gemma4VideoProcessor"},
    "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
}
COMMON = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "head_dim": 32,
    "max_position_embeddings": 131072,
    "pad_token_id": ID["<pad>"],
    "eos_token_id": ID["<eos>"],
    "bos_token_id": ID["<bos>"],
}


def write(model_id, folder):
    save({GEMMA: gemma, LAGUNA: _laguna}[model_id], folder, PROCESSOR if model_id == GEMMA else None)
    return folder


def save(build, folder, processor=None, renamed=()):
    """Save the model that `build` returns, with random weights. `renamed` pairs our special tokens with its own."""
    torch.manual_seed(0)
    model = build()
    # transformers starts weights so small that each token follows from the last, and attention would not matter.
    for weight in model.state_dict().values():
        if weight.dim() > 1:
            weight.normal_(std=weight.size(-1) ** -0.5)
    # It also reads a media placeholder in a reply as padding, so the model must not choose one.
    model.get_output_embeddings().weight.data[ID["<|image>"] : len(SPECIAL)] = 0
    model.generation_config.eos_token_id = [ID["<eos>"], ID["<turn|>"]]
    model.save_pretrained(folder)
    _tokenizer(dict(renamed)).save_pretrained(folder)
    if processor:
        (folder / "processor_config.json").write_text(json.dumps(processor))


def gemma(**changes):
    """Its full layers have wider and fewer heads than its sliding ones, and use their keys as values."""
    text = COMMON | {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": WINDOWS[GEMMA],
        "num_key_value_heads": 4,
        "num_global_key_value_heads": 2,
        "global_head_dim": 64,
        "attention_k_eq_v": True,
        "hidden_size_per_layer_input": 0,
        "final_logit_softcapping": 30.0,
        "use_bidirectional_attention": "vision",
    }
    vision = {
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "default_output_length": 280,
    }
    media = {f"{name}_id": ID[token] for name, token in MEDIA_TOKENS.items()}
    media |= {"eoa_token_index": media.pop("eoa_token_id"), "video_token_id": ID["<|video|>"]}
    config = transformers.Gemma4Config(text_config=text | changes, vision_config=vision, audio_config=None, **media)
    model = transformers.Gemma4ForConditionalGeneration(config)
    for name, weight in model.state_dict().items():
        if "post_feedforward" in name:
            weight.fill_(6.0)  # so that the layers outweigh the token's own embedding
        elif "q_norm" in name:
            weight.fill_(0.5)  # Gemma does not scale its scores, and attention would rest on one token
    return model


def gemma_e():
    """Its last two layers read the caches of the two before them, and every layer has an embedding of its own."""
    return gemma(
        sliding_window=256,
        num_kv_shared_layers=2,
        hidden_size_per_layer_input=16,
        vocab_size_per_layer_input=COMMON["vocab_size"],
        attention_k_eq_v=False,
        num_key_value_heads=2,
        use_bidirectional_attention=None,
    )


def _laguna():
    """A dense first layer, then experts with a sigmoid router and a bias; sliding layers have more heads."""
    config = transformers.LagunaConfig(
        **COMMON,
        layer_types=["full_attention"] + ["sliding_attention"] * 3,
        sliding_window=WINDOWS[LAGUNA],
        num_key_value_heads=2,
        num_attention_heads_per_layer=[4, 6, 6, 6],
        num_experts=16,
        num_experts_per_tok=4,
        moe_intermediate_size=64,
        shared_expert_intermediate_size=64,
        moe_routed_scaling_factor=2.5,
    )
    model = transformers.LagunaForCausalLM(config)
    for name, weight in model.state_dict().items():
        if "correction_bias" in name:
            weight.normal_(std=0.1)
    return model


def _tokenizer(renamed):
    """One token for each byte."""
    bytewise = Tokenizer(models.BPE({renamed.get(token, token): number for token, number in ID.items()}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    bytewise.add_special_tokens([renamed.get(token, token) for token in SPECIAL])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise,
        pad_token="<pad>",
        eos_token="<eos>",
        bos_token="<bos>",
        chat_template=TEMPLATE,
        extra_special_tokens={name: renamed.get(token, token) for name, token in MEDIA_TOKENS.items()},
    )
