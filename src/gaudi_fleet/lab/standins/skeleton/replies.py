"""Lists the vLLM names to stub for our patches to the Qwen, GLM, Llama and gpt-oss parsers, and for compact JSON."""

from .outline import Outline


def replies() -> dict[str, Outline]:
    return {
        "vllm.config.structured_outputs": {
            "StructuredOutputsConfig": {"_validate_structured_output_config(self)": "disable_any_whitespace backend"}
        },
        "vllm.v1.structured_output.backend_outlines": {
            "OutlinesBackend": {
                "compile_grammar(self, request_type, grammar_spec)": "build_regex_from_schema JSON REGEX vllm_config"
            }
        },
        "vllm.parser.qwen3": {
            "qwen3_config(thinking=True)": "ParserEngineConfig REASONING TOOL_START",
            "Qwen3Parser": {"__init__(self)": "qwen3_config"},
        },
        "vllm.parser.glm47_moe": {
            "_glm47_arg_converter(raw_args, partial)": "",
            "glm47_moe_config(thinking=True)": "ParserEngineConfig Transition _glm47_arg_converter",
            "Glm47MoeParser": {
                "__init__(self)": "glm47_moe_config",
                "extract_reasoning(self, model_output)": "",
                "extract_content_ids(self, input_ids)": "",
            },
        },
        "vllm.parser.harmony": {
            "ChunkResult": {"attributes": "segments reasoning_token_count"},
            "HarmonyParser": {
                "attributes": "_parser _num_processed_messages _current_message_tokens",
                "process_chunk(self, token_ids)": "",
                "flush(self)": "_current_message_tokens model_tokenizer",
            },
        },
        "vllm.tool_parsers.utils": {
            "find_tool_properties(tools, tool_name)": "",
            "extract_types_from_schema(schema)": "",
            "coerce_to_schema_type(value, schema_type)": "",
        },
    }
