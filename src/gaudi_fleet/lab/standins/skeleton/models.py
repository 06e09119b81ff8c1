"""Lists what the test lab's stub vLLM package must define, so that our loader, layer and attention patches apply."""

from .outline import Outline, joined

ROPE = "vllm.model_executor.layers.rotary_embedding"
TABLE: Outline = {"_compute_cos_sin_cache(self)": ""}
MOE: Outline = {"apply_monolithic(self, layer, x, router_logits, **kwargs)": "custom_routing_function moe_op"}


def models() -> dict[str, Outline]:
    return joined(joined(_layers(), _loading()), _attention())


def _layers() -> dict[str, Outline]:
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
                "renormalize routed_scaling_factor apply_router_weight_on_input"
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
                "forward_oot(self, layer, x, router_logits, **kwargs)": "custom_routing_function moe_op",
            },
        },
        "vllm_gaudi.ops.hpu_fp8": {"HPUFp8MoEMethod": MOE},
        "vllm_gaudi.ops.hpu_compressed_tensors": {
            "HPUCompressedTensorsW8A8Fp8MoEMethod": MOE,
            "HPUCompressedTensorsWNA16MoEMethod": MOE,
        },
        "vllm_gaudi.ops.hpu_mxfp4": {"HPUGptOssMxfp4MoEMethod": MOE},
    }


def _loading() -> dict[str, Outline]:
    return {
        "vllm.model_executor.layers.fused_moe.routed_experts": {"RoutedExperts": {"load_weights(self, weights)": ""}},
        "vllm.model_executor.model_loader.default_loader": {
            "DefaultModelLoader": {"load_weights(self, model, model_config)": "load_weights get_all_weights"}
        },
        "vllm.model_executor.models.utils": {
            "AutoWeightsLoader": {
                "attributes": "ignore_unexpected_prefixes",
                "_can_skip(self, qualname)": "",
                "load_weights(self, weights, *, mapper=None)": "",
            },
            "WeightsMapper": {"apply_list(self, values)": ""},
        },
    }


def _attention() -> dict[str, Outline]:
    return {
        "vllm.multimodal.inputs": {"PlaceholderRange": {"attributes": "offset length extract_embeds_range"}},
        "vllm.v1.core.sched.scheduler": {
            "Scheduler": {
                "attributes": "vllm_config scheduler_config max_num_scheduled_tokens",
                "_try_schedule_encoder_inputs(self, request, num_computed_tokens, num_new_tokens)": "",
            }
        },
        "vllm_gaudi.extension.ops": {
            "_fsdpa_prompt_attention(query, key, value, scale, fsdpa_op, is_causal, attn_bias, valid_seq_lengths)": (
                "sinks window_size"
            ),
            "flat_pa(query)": "pipelined_pa sinks",
            "pipelined_pa(attn, value, block_bias, block_groups, block_mapping, sink)": "",
            "prompt_attention(impl, **args)": "_fsdpa_prompt_attention",
        },
        "vllm_gaudi.v1.worker.hpu_model_runner": {
            "trim_attn_metadata(metadata)": "window_block_list window_block_usage window_attn_bias",
            "HpuModelAdapter": {
                "attributes": "vllm_config metadata_processor",
                "forward(self, *args, **kwargs)": "input_ids metadata_processor process_metadata",
            },
            "HPUModelRunner": {
                "attributes": "interleaved_sliding_window sliding_window attn_block_size",
                "_create_decode_input_data(self, num_decodes)": "get_habana_paged_attn_buffers window_block_usage",
            },
            "HPUAttentionMetadataProcessor": {
                "_set_block_mapping(self, metadata, batch_size, device, dtype, is_window_block)": "window_block_usage",
                "_set_attn_bias_for_sliding_window(self, attn_metadata, batch_size, seq_len, window_size, device, "
                "dtype)": "",
            },
        },
    }
