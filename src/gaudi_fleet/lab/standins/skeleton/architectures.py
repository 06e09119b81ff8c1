"""Lists what the test lab's stub vLLM package must define, so that our patches for particular models apply to it.

These are hybrid models, image embedders, mixtures of experts and others.
"""

from functools import reduce

from .outline import Outline, joined

RUNNER = "vllm_gaudi.v1.worker.hpu_model_runner"
SPLIT = "_mamba_block_aligned_split(self, request, num_new_tokens)"
EXECUTE = "execute_model(self, scheduler_output, warmup_mode=False)"


def architectures(is_old: bool) -> dict[str, Outline]:
    return reduce(joined, [_media(), _experts(is_old), _long_prompts()], _hybrids())


def _hybrids() -> dict[str, Outline]:
    return {
        "vllm.v1.core.sched.output": {"SchedulerOutput": {"attributes": "preempted_req_ids new_block_ids_to_zero"}},
        "vllm.v1.core.sched.scheduler": {
            "Scheduler": {"__init__(self)": "block_size kv_cache_config", SPLIT: "cache_config block_size"}
        },
        "vllm_gaudi.v1.core.sched.hpu_async_scheduler": {"HPUAsyncScheduler": {SPLIT: ""}},
        RUNNER: {
            "HPUModelRunner": {
                "initialize_kv_cache(self, kv_cache_config)": "_PAD_BLOCK_ID _PAD_SLOT_ID attn_block_size "
                "num_mamba_like_layers num_gdn _compact_gdn_group_ids",
                "_update_states(self, scheduler_output)": "_gdn_req_to_base_slot _gdn_slot_free_list",
                "prepare_mamba_state_idxs(self)": "_compact_gdn_group_offset _num_gdn_groups",
                "_form_prefill_batch(self, contents)": "use_prefix_caching",
                EXECUTE: "",
            },
            "apply_model_specific_patches(model_runner)": "apply_hpu_qwen3_residual_fix",
        },
    }


def _media() -> dict[str, Outline]:
    return {
        RUNNER: {
            "HPUModelRunner": {
                "_update_states(self, scheduler_output)": "uses_mrope get_mrope_input_positions",
                EXECUTE: "is_pooling_model _prepare_inputs_for_pooling model forward",
                "_get_model_mm_inputs(self, token_ids, total_num_scheduled_tokens, scheduler_output, req_ids)": "",
                "_align_and_pad_mrope_positions(self, req_ids, context_lens, query_lens, bucketing, padding_gen)": "",
                "_execute_mm_encoder(self, scheduler_output, req_ids)": "requests mm_features encoder_cache "
                "identifier modality data",
            }
        }
    }


def _experts(is_old: bool) -> dict[str, Outline]:
    return {
        "vllm.model_executor.models.glm4_moe": {"Glm4MoE": {"forward(self, hidden_states)": ""}},
        "vllm.model_executor.models.gpt_oss": {"MLPBlock": {"forward(self, x)": ""}},
        "vllm_gaudi.extension.ops": {
            "VllmMixtureOfExpertsOpFP8PerChannel": {"forward(self, x)": "mixture_of_experts w13_input_scale"}
        },
        "vllm_gaudi.models.minimax_m2": {
            "HpuMiniMaxM2Model": {"get_expert_mapping(self)": "make_expert_params_mapping" if is_old else ""}
        },
    }


def _long_prompts() -> dict[str, Outline]:
    return {
        "vllm.v1.core.sched.scheduler": {
            "Scheduler": {
                "schedule(self)": "running waiting current_step next_decode_eligible_step is_prefill_chunk",
                "update_from_output(self, scheduler_output)": "",
            }
        },
        "vllm.model_executor.models.gemma4": {
            "Gemma4Model": {
                "fast_prefill_forward(self, input_ids, positions, inputs_embeds, per_layer_inputs)": "self_decoder "
                "cross_decoder"
            }
        },
        "vllm.v1.engine.input_processor": {"InputProcessor": {"_validate_params(self, params)": ""}},
        "vllm_gaudi.models.gemma4": {"HpuGemma4Model": {"forward(self)": "fast_prefill_forward"}},
        "vllm_gaudi.attention.backends.hpu_attn": {
            "HPUAttentionImpl": {
                "forward(self, layer, query, key, value, kv_cache, attn_metadata)": "slot_mapping seq_lens_tensor "
                "block_list sliding_window num_heads num_kv_heads head_size"
            }
        },
    }
