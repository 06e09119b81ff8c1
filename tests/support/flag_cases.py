"""Lists `vllm serve` arguments that vLLM accepts and that it refuses, as test cases for our validation of flags.

tests/fixes/test_flag_types.py checks these lists against vLLM's real parser.
"""

TAKEN = [
    ["--compilation-config", '{"mode": 3, "cudagraph_mode": "none", "max_cudagraph_capture_size": 1k}'],
    ["-cc.mode=3", "-cc.custom_ops+", "all,-rms_norm", "-cc.pass_config.fuse_norm_quant", "true"],
    ["--structured_outputs_config.backend", "xgrammar"],
    ["--kv-transfer-config", "None"],
    ["--kv-transfer-config", '{"kv_connector": "NixlConnector", "kv_role": "kv_both", "kv_port": "14579"}'],
    ["--allowed-origins", '["https://example.com"]'],
    ["--hf-overrides.rope_parameters.factor", "4.0"],
    ["--limit-mm-per-prompt.video.count", "1", "--limit-mm-per-prompt.image", "4"],
    ["--pt-load-map-location", "cpu"],
    ["--kv-cache-memory-bytes", "1.5g"],
    ["--seed", "-1", "--max-logprobs", "1_000", "--cpu-offload-gb", "1e1"],
    ["--cudagraph-capture-sizes", "1", "2"],
    ["--max-log-len", "None"],
    ["--moe-backend", "Flashinfer-Cutlass"],
    ["--lora-modules", "a=/adapters/a", '{"name": "b", "path": "/adapters/b"}'],
    ["-O3"],
    ["--device", "0"],
]
REFUSED = [
    (["--compilation-config", "3"], "--compilation-config 3 is not a JSON object"),
    (["-cc", "{'mode': 3}"], "is not a JSON object"),
    (["-cc", '{"level": 3}'], "--compilation-config has no field level"),
    (["-cc.level=3"], "--compilation-config has no field level"),
    (["--kernel-config.ir_op_priority.rms_nrom+", "native"], "did you mean rms_norm?"),
    (["-cc.cudagraph_num_of_warmups", "many"], "cudagraph_num_of_warmups many is not a whole number"),
    (["-cc.custom_ops", "all"], "is not a JSON list"),
    (["--structured-outputs-config.backend", "xgramar"], "did you mean xgrammar?"),
    (["--kv-transfer-config", '{"kv_role": "both"}'], "kv_role cannot be both"),
    (["--pooler-config", "[]"], "is not a JSON object"),
    (["--hf-overrides", "{a: 1}"], "is not a JSON object"),
    (["--media-io-kwargs", "video=3"], "is not a JSON object"),
    (["--allowed-origins", "*"], "is not a JSON list"),
    (["--seed", "1.5"], "--seed 1.5 is not a whole number"),
    (["--seed.value", "1"], "does not take JSON"),
    (["--max-loras", "4k"], "is not a whole number"),
    (["--cpu-offload-gb", "4GB"], "is not a number"),
    (["--kv-cache-memory-bytes", "1.5G"], "is not a whole number"),
    (["--cudagraph-capture-sizes", "1", "two"], "two is not a whole number"),
    (["--lora-modules", "/adapters/a"], "is not an adapter"),
]
# The parser lets these through, and vLLM stops when it builds its configuration.
REFUSED_LATER = [
    (["--device", "hpu"], "--device is gone from vLLM, which would take it for --device-ids"),
    (["--device=auto"], "the planner chooses"),
    (["--device-ids", "hpu"], "is not a list of numbers"),
    (["--max-loras", "0"], "it must be at least 1"),
    (["-O4"], "use 0, 1, 2 or 3"),
    (
        ["--limit-mm-per-prompt.image", "four"],
        "--limit-mm-per-prompt.image four is not a whole number or a JSON object",
    ),
    (
        ["--speculative-config", '{"method": "ngram", "num_speculative_token": 3}'],
        "did you mean num_speculative_tokens?",
    ),
    (["--speculative-config.method", "eagel"], "did you mean eagle?"),
    (["--hf-overrides", "a=1"], "is not a JSON object"),
]
