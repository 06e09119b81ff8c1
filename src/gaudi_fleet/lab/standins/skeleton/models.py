"""The names that the fixes of models, layers and attention rely on."""

from .outline import Outline

ROPE = "vllm.model_executor.layers.rotary_embedding"
TABLE: Outline = {"_compute_cos_sin_cache(self)": ""}
MOE: Outline = {"apply_monolithic(self, layer, x, router_logits, **kwargs)": "custom_routing_function"}


def models() -> dict[str, Outline]:
    return {
        "vllm.model_executor.layers.logits_processor": {
            "LogitsProcessor": {
                "attributes": "org_vocab_size",
                "_gather_logits(self, logits)": "",
                "_get_logits(self, hidden_states, lm_head, embedding_bias)": "_gather_logits",
            }
        },
        "vllm.model_executor.layers.fused_moe.routed_experts": {
            "RoutedExperts": {
                "attributes": "top_k use_grouped_topk custom_routing_function scoring_func e_score_correction_bias "
                "renormalize routed_scaling_factor"
            }
        },
        f"{ROPE}.base": {"RotaryEmbeddingBase": TABLE},
        f"{ROPE}.dual_chunk_rope": {"DualChunkRotaryEmbedding": TABLE},
        f"{ROPE}.phi3_long_rope_scaled_rope": {"Phi3LongRoPEScaledRotaryEmbedding": TABLE},
        "vllm.model_executor.models.utils": {"_flatten_embeddings(embeddings)": ""},
        "vllm_gaudi.models.utils": {
            "_merge_multimodal_embeddings(inputs_embeds, multimodal_embeddings, is_multimodal)": "index_copy_"
        },
        "vllm_gaudi.ops.hpu_fused_moe": {
            "select_experts_from_routed(layer, hidden_states, router_logits)": "",
            "HPUUnquantizedFusedMoEMethod": {
                **MOE,
                "forward_oot(self, layer, x, router_logits, **kwargs)": "custom_routing_function",
            },
        },
        "vllm_gaudi.ops.hpu_fp8": {"HPUFp8MoEMethod": MOE},
        "vllm_gaudi.ops.hpu_compressed_tensors": {
            "HPUCompressedTensorsW8A8Fp8MoEMethod": MOE,
            "HPUCompressedTensorsWNA16MoEMethod": MOE,
        },
        "vllm_gaudi.ops.hpu_mxfp4": {"HPUGptOssMxfp4MoEMethod": MOE},
    }
