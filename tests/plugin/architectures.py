"""Defines tiny models with random weights, and their vLLM flags, for the architectures that no shipped recipe has.

They are served with all of our patches, the opt-in ones too.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import tiny_models
from fix_trees import PACK, opt_in
from reference import torch, transformers
from tiny_models import COMMON, ID

QWEN_NEXT, QWEN_3_5, QWEN_3_5_MOE = "Qwen3-Next", "Qwen3.5", "Qwen3.5-MoE"
QWEN_MOE, QWEN_VL, QWEN_EMBEDDER, DEVSTRAL = "Qwen3-MoE", "Qwen3-VL", "Qwen3-VL-Embedding", "Devstral"
GEMMA_E, GLM, GPT_OSS, LLAMA_4, MINIMAX = "Gemma-4-E", "GLM-4.5V", "gpt-oss", "Llama-4", "MiniMax-M2"

HYBRID_BLOCK = 384  # what vLLM makes of the recurrent state below: three of the kernel's blocks
ATTENTION = COMMON | {"num_key_value_heads": 2}
HYBRID = ATTENTION | {
    "num_hidden_layers": 8,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 2,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
}
QWEN_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
QWEN_VISION = {"depth": 2, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 128}
QWEN_MEDIA = {
    "vision_start_token_id": ID["<|image>"],
    "image_token_id": ID["<|image|>"],
    "vision_end_token_id": ID["<image|>"],
    "video_token_id": ID["<|video|>"],
}
QWEN_TOKENS = {
    "<|image>": "<|vision_start|>",
    "<|image|>": "<|image_pad|>",
    "<image|>": "<|vision_end|>",
    "<|video|>": "<|video_pad|>",
}
QWEN_PATCHES = {"patch_size": 16, "size": {"shortest_edge": 32**2, "longest_edge": 256**2}}
QWEN_PROCESSOR = {
    "processor_class": "Qwen3VLProcessor",
    "image_processor": {"image_processor_type": "Qwen2VLImageProcessor", **QWEN_PATCHES},
    "video_processor": {"video_processor_type": "Qwen3VLVideoProcessor", **QWEN_PATCHES},
}
QWEN_TEMPLATE = (
    "{% for m in messages %}{% for p in m.content %}"
    "{{ p.text if p.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}{% endfor %}"
)


@dataclass(frozen=True)
class Architecture:
    build: Callable
    flags: tuple[str, ...] = ()
    env: dict = field(default_factory=dict)
    processor: dict | None = None
    renamed: dict = field(default_factory=dict)

    def write(self, folder):
        tiny_models.save(self.build, folder, self.processor, self.renamed)
        return folder

    @functools.cached_property
    def recipe(self):
        return {
            "env": {"PT_HPU_LAZY_MODE": "1", "VLLM_SKIP_WARMUP": "true", "VLLM_MULTIMODAL_BUCKETS": "None"} | self.env,
            "serve_args": ["--max-model-len=2048", "--max-num-seqs=8", "--max-num-batched-tokens=768", *self.flags],
            "required_fixes": opt_in(),
        }


def _rope(**parameters):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, **parameters}}


def _with_random(model, **deviations):
    """Draw the vectors whose names end in these words, since transformers starts them where they have no effect."""
    for name, weight in model.state_dict().items():
        for ending, deviation in deviations.items():
            if name.endswith(ending):
                weight.normal_(std=deviation)
    return model


def _with_a_long_memory(model):
    for name, weight in model.state_dict().items():
        if name.endswith("A_log"):
            weight.uniform_(-6, -1)  # transformers' own decay forgets a state within a few tokens.
    return model


def _qwen_next():
    config = transformers.Qwen3NextConfig(**HYBRID, **QWEN_EXPERTS, shared_expert_intermediate_size=64)
    return _with_a_long_memory(transformers.Qwen3NextForCausalLM(config))


def _qwen_3_5_text():
    return HYBRID | _rope(partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True)


def _qwen_3_5():
    config = transformers.Qwen3_5Config(text_config=_qwen_3_5_text(), vision_config=QWEN_VISION, **QWEN_MEDIA)
    return _with_a_long_memory(transformers.Qwen3_5ForConditionalGeneration(config))


def _qwen_3_5_moe():
    text = _qwen_3_5_text() | QWEN_EXPERTS | {"shared_expert_intermediate_size": 64}
    config = transformers.Qwen3_5MoeConfig(text_config=text, vision_config=QWEN_VISION, **QWEN_MEDIA)
    return _with_a_long_memory(transformers.Qwen3_5MoeForConditionalGeneration(config))


def _qwen_moe():
    config = transformers.Qwen3MoeConfig(**ATTENTION, **QWEN_EXPERTS, norm_topk_prob=True)
    return transformers.Qwen3MoeForCausalLM(config)


def _qwen_vl():
    text = ATTENTION | _rope(mrope_section=[6, 5, 5], mrope_interleaved=True)
    vision = QWEN_VISION | {"deepstack_visual_indexes": [0]}
    config = transformers.Qwen3VLConfig(text_config=text, vision_config=vision, **QWEN_MEDIA)
    return transformers.Qwen3VLForConditionalGeneration(config)


def _devstral():
    """YaRN stretches its positions. Its queries are not scaled by their distance, as those of Llama 4 are."""
    yarn = {"rope_type": "yarn", "factor": 64.0, "beta_fast": 4.0, "original_max_position_embeddings": 2048}
    config = transformers.Ministral3Config(**ATTENTION, **_rope(**yarn, llama_4_scaling_beta=0.0))
    return transformers.Ministral3ForCausalLM(config)


def _gemma_e():
    model = tiny_models.gemma_e()
    for layer in model.model.language_model.layers:
        # vLLM demands this weight even of a layer that computes no keys, for which transformers has none.
        if not hasattr(layer.self_attn, "k_norm"):
            layer.self_attn.k_norm = torch.nn.RMSNorm(layer.self_attn.head_dim)
    return model


def _glm():
    experts = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    text = ATTENTION | experts | _rope(partial_rotary_factor=0.5, mrope_section=[2, 3, 3])
    text["use_qk_norm"] = False  # vLLM reads it from the real config.json, and transformers does not know it.
    config = transformers.Glm4vMoeConfig(text_config=text, vision_config=QWEN_VISION)
    return _with_random(transformers.Glm4vMoeForConditionalGeneration(config), bias=0.1)


def _gpt_oss():
    config = transformers.GptOssConfig(**ATTENTION, num_local_experts=8, num_experts_per_tok=2)
    return _with_random(transformers.GptOssForCausalLM(config), sinks=3, bias=0.1)


def _llama_4():
    """Three layers attend within chunks. The fourth has no positions, and scales its queries by their distance."""
    text = ATTENTION | {
        "intermediate_size_mlp": 256,
        "num_local_experts": 4,
        "attention_chunk_size": 512,
        "floor_scale": 512,
    }
    vision = {"num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 256}
    vision |= dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 64)
    config = transformers.Llama4Config(text_config=text, vision_config=vision, image_token_index=ID["<|image|>"])
    return transformers.Llama4ForConditionalGeneration(config)


def _minimax():
    config = transformers.MiniMaxM2Config(
        **ATTENTION,
        num_local_experts=8,
        num_experts_per_tok=2,
        rotary_dim=32,
        use_routing_bias=True,
        scoring_func="sigmoid",
    )
    return _with_random(transformers.MiniMaxM2ForCausalLM(config), correction_bias=0.1)


# The hybrids' recipes run in eager mode, with the compact layout of recurrent states.
EAGER = {"PT_HPU_LAZY_MODE": "0", "VLLM_COMPACT_GDN": "1", "VLLM_USE_NAIVE_MAMBA_CACHE_SHARING": "1"}
PACED = {"VLLM_LONG_PREFILL_SHARE": "0.5", "VLLM_LONG_PREFILL_SHARE_ASYNC": "1", "VLLM_LONG_PREFILL_MIN_TOKENS": "700"}
TEXT_ONLY = "--language-model-only"
QWEN_IMAGES = ('--limit-mm-per-prompt={"video": 0}', f"--chat-template={QWEN_TEMPLATE}")
SMALL_ENCODER = {"VLLM_HPU_MM_ENCODER_MAX_PATCHES": "80"}
LLAMA_TOOLS = f"{PACK}/llama4-tools-lenient"
ARCHITECTURES = {
    QWEN_NEXT: Architecture(_qwen_next, ("--enable-prefix-caching", "--num-gpu-blocks-override=32"), EAGER | PACED),
    QWEN_3_5: Architecture(
        _qwen_3_5,
        (TEXT_ONLY, "--enable-prefix-caching", '--structured-outputs-config={"disable_any_whitespace": true}'),
        EAGER,
        QWEN_PROCESSOR,
        QWEN_TOKENS,
    ),
    QWEN_3_5_MOE: Architecture(
        _qwen_3_5_moe,
        (*QWEN_IMAGES, "--enable-prefix-caching", "--enable-expert-parallel"),
        EAGER,
        QWEN_PROCESSOR,
        QWEN_TOKENS,
    ),
    QWEN_MOE: Architecture(_qwen_moe),
    QWEN_VL: Architecture(_qwen_vl, QWEN_IMAGES, SMALL_ENCODER, QWEN_PROCESSOR, QWEN_TOKENS),
    QWEN_EMBEDDER: Architecture(
        _qwen_vl,
        (
            *("--runner=pooling", "--no-enable-prefix-caching", "--no-enable-chunked-prefill"),
            *("--max-num-batched-tokens=2048", *QWEN_IMAGES),
        ),
        SMALL_ENCODER,
        QWEN_PROCESSOR,
        QWEN_TOKENS,
    ),
    DEVSTRAL: Architecture(_devstral),
    GEMMA_E: Architecture(
        _gemma_e,
        (TEXT_ONLY, "--kv-sharing-fast-prefill"),
        {"VLLM_PROMPT_BS_BUCKET_MAX": "4"},
        tiny_models.PROCESSOR,
    ),
    GLM: Architecture(_glm, (TEXT_ONLY,)),
    GPT_OSS: Architecture(_gpt_oss),
    LLAMA_4: Architecture(
        _llama_4,
        (
            *(TEXT_ONLY, "--enable-auto-tool-choice", "--tool-call-parser=llama4_lenient"),
            # vLLM ignores the model's own setting, and by default scales no query unless the context is over 32,768.
            '--override-generation-config={"attn_temperature_tuning": true}',
            f"--tool-parser-plugin={LLAMA_TOOLS}/llama4_tools_lenient.py",
            f"--chat-template={LLAMA_TOOLS}/llama4-tools.jinja",
        ),
    ),
    MINIMAX: Architecture(_minimax),
}
