"""Lists what the test lab's stub vLLM package must define, so that our scheduler, sampler and parser patches apply."""

from .outline import Outline


def serving(is_old: bool) -> dict[str, Outline]:
    return _sampling() | _engine(is_old) | _parsers() | _plugin(is_old) | _worker()


def _sampling() -> dict[str, Outline]:
    return {
        "vllm.sampling_params": {
            "SamplingParams": {
                "attributes": "seed sampling_type logit_bias min_tokens min_p all_stop_token_ids logprob_token_ids "
                "frequency_penalty presence_penalty repetition_penalty bad_words_token_ids"
            }
        },
        "vllm.v1.outputs": {
            "LogprobsTensors": {"attributes": "logprob_token_ids logprobs selected_token_ranks empty_cpu"},
            "LogprobsLists": {"attributes": "logprob_token_ids logprobs"},
        },
        "vllm.v1.sample.metadata": {
            "SamplingMetadata": {
                "attributes": "generators bad_words_token_ids logitsprocs logprob_token_ids max_num_logprobs"
            }
        },
        "vllm.v1.sample.sampler": {
            "imports": "vllm.v1.sample.ops.topk_topp_sampler:TopKTopPSampler",
            "Sampler": {
                "forward(self, logits, sampling_metadata)": "logprob_token_ids gather_specific_token_logprobs",
                "gather_specific_token_logprobs(self, logprobs, logprob_token_ids, sampled)": "",
                "apply_logits_processors(self, logits, sampling_metadata)": "non_argmax_invariant apply",
                "sample(self, logits, sampling_metadata)": "argmax_invariant apply",
                "gather_logprobs(logprobs, num_logprobs, token_ids)": "mark_unbacked",
            },
        },
        "vllm.v1.sample.ops.topk_topp_sampler": {
            "TopKTopPSampler": {"forward_native(self, logits, generators, k, p)": "random_sample"},
            "random_sample(probs, generators, use_fp64_gumbel=False)": "",
        },
    }


def _engine(is_old: bool) -> dict[str, Outline]:
    return {
        "vllm.config.vllm": {"VllmConfig": {"attributes": "speculative_config"}},
        "vllm.engine.arg_utils": {"EngineArgs": {"create_engine_config(self, usage_context=None)": ""}},
        "vllm.tokenizers.detokenizer_utils": {"convert_ids_list_to_tokens(tokenizer, token_ids)": ""},
        "vllm.v1.engine.logprobs": {
            "LogprobsProcessor": {"_correct_decoded_token(self, token_id, context_token_ids)": ""}
        },
        "vllm.v1.request": {
            "Request": {"attributes": "num_output_placeholders" + (" async_tokens_to_discard" if is_old else "")}
        },
        "vllm.v1.core.sched.output": {"GrammarOutput": {"attributes": "structured_output_request_ids grammar_bitmask"}},
        "vllm.v1.executor.multiproc_executor": {
            "MultiprocExecutor": {
                "collective_rpc(self, method)": "enqueue output_rank",
                "start_worker_monitor(self)": "",
            },
            "WorkerProc": {"attributes": "rank worker", "worker_busy_loop(self)": "rpc_broadcast_mq dequeue"},
        },
        "vllm.v1.structured_output": {
            "StructuredOutputManager": {"_create_grammar(self, request)": "" if is_old else "all_stop_token_ids"}
        },
        "vllm.v1.structured_output.backend_xgrammar": {
            "XgrammarBackend": {"attributes": "num_speculative_tokens"},
            "XgrammarGrammar": {"attributes": "matcher ctx vocab_size"},
        },
    }


def _parsers() -> dict[str, Outline]:
    texts = "previous_text, current_text, delta_text, previous_token_ids, current_token_ids, delta_token_ids"
    return {
        "vllm.parser.abstract_parser": {
            "DelegatingParser": {
                "_extract_tool_calls(self, content, request)": "supports_required_and_named",
                f"_extract_tool_calls_streaming(self, {texts}, request)": "_tool_parser supports_required_and_named",
                "parse_delta(self, delta_text, delta_token_ids, request)": "_extract_tool_calls_streaming "
                "finalize_generation _tool_parser",
                "finalize_generation(self, delta_message)": "",
            }
        },
        "vllm.parser.engine.parser_engine": {
            "ParserEngine": {
                "attributes": "_stream_arg_deltas",
                "_compute_arg_delta(self, idx, raw_delta)": "_stream_arg_deltas",
            }
        },
        "vllm.parser.gemma4": {
            "_gemma4_arg_converter(raw_args, partial)": "",
            "gemma4_config()": "_gemma4_arg_converter",
            "Gemma4Parser": {"__init__(self, tokenizer, tools=None)": ""},
        },
        "vllm.tool_parsers.abstract_tool_parser": {
            "ToolParser": {"adjust_request(self, request)": "structured_outputs"}
        },
        "vllm.tool_parsers.gemma4_engine_tool_parser": {
            "Gemma4EngineToolParser": {"attributes": "supports_required_and_named", "adjust_request(self, request)": ""}
        },
    }


def _plugin(is_old: bool) -> dict[str, Outline]:
    return {
        "vllm_gaudi.patches": {
            "_hpu_gather_logprobs(logprobs, num_logprobs, token_ids)": "",
            "_patch_gather_logprobs()": "gather_logprobs _hpu_gather_logprobs",
        },
        "vllm_gaudi.v1.core.sched.hpu_async_scheduler": {
            "HPUAsyncScheduler": {
                "_update_request_with_output(self, request, new_token_ids)": (
                    "discard_latest_async_tokens" if is_old else ""
                )
            }
        },
    }


def _worker() -> dict[str, Outline]:
    mirrored = "temperature top_p top_k frequency_penalties presence_penalties repetition_penalties"
    return {
        "vllm_gaudi.v1.worker.hpu_input_batch": {
            "imports": "vllm.v1.sample.metadata:SamplingMetadata",
            "CachedRequestState": {
                "attributes": "req_id sampling_params prompt_token_ids output_token_ids num_tokens num_computed_tokens"
            },
            "InputBatch": {
                "attributes": "req_ids req_id_to_index vocab_size device is_spec_decode num_prompt_tokens "
                "num_tokens_no_spec num_computed_tokens_cpu num_prompt_logprobs bad_words_token_ids "
                "num_reqs allowed_token_ids_mask_cpu_tensor no_penalties prev_req_id_to_index "
                + " ".join(f"{name} {name}_cpu_tensor" for name in mirrored.split()),
                "add_request(self, request, req_index=None)": "",
                "remove_request(self, req_id)": "",
                "swap_states(self, i1, i2)": "",
                "condense(self, empty_req_indices)": "",
                "_invalidate_prompt_token_ids_cache(self)": "",
                "make_selective_sampling_metadata(self, req_id_output_token_ids, skip_copy=False)": "no_penalties",
            },
        },
        "vllm_gaudi.v1.worker.hpu_model_runner": {
            "imports": "vllm.v1.sample.sampler:Sampler",
            "AsyncHPUModelRunnerOutput": {"attributes": "_sampled_token_ids_cpu _async_copy_ready_event"},
            "PromptDecodeInfo": {"attributes": "prompt_req_ids decode_req_ids"},
            "PrefillInputData": {"attributes": "request_ids token_ids logits_requests"},
            "HPUModelRunner": {
                "attributes": "input_batch requests model sampler speculative_config use_prefix_caching "
                "use_merged_prefill input_ids_cpu input_ids_hpu max_num_reqs use_async_scheduling",
                "__init__(self)": "Sampler",
                "_update_states(self, scheduler_output)": "scheduled_new_reqs sampling_type RANDOM_SEED "
                "all_token_ids output_token_ids",
                "_get_prompts_and_decodes(self, scheduler_output)": "",
                "_extract_prefill_batch_contents(self, num_prefills, num_decodes)": "num_prompt_tokens",
                "_create_decode_input_data(self, num_decodes)": "_prepare_input_ids input_ids_hpu",
                "_prepare_input_ids(self, scheduler_output)": "",
                "_prepare_inputs(self, scheduler_output, num_prefills, num_decodes)": "_prepare_prefill_inputs",
                "_execute_model_generic(self, token_ids)": "non_flattened_hidden_states compute_logits",
                "_get_prompt_logprobs_dict(self, prefill_hidden_states, scheduler_output)": "",
                "_gather_prompt_logprobs_hpu(self, logprobs, num_prompt_logprobs, token_ids)": "",
                "_build_logprobs_output(self, logprobs_segments, num_output_rows)": "",
                "apply_grammar_bitmask(self, scheduler_output, grammar_output, logits)": "input_batch req_id_to_index",
                "_run_sampling(self, batch_changed, logits_device, request_ids=None)": "",
                "sample_tokens(self, grammar_output)": "_get_prompts_and_decodes _prepare_inputs use_structured_output "
                "_execute_model_generic logits_decode logits_prompt apply_grammar_bitmask _run_sampling "
                "_get_prompt_logprobs_dict _build_logprobs_output AsyncHPUModelRunnerOutput prev_req_id_to_index",
            },
        },
    }
