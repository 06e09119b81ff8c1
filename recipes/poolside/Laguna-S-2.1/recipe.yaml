# Environment, flags and fixes are those of the Gaudi Cookbook's recipe for this model, which its authors verified on
# four Gaudi 2 cards: https://github.com/thediymaker/gaudi-cookbook. The wording and the `fleet` key are ours.
meta:
  title: Laguna-S-2.1
  provider: poolside
  description: Mixture-of-experts model for code and agents. BF16, 128K context, reasoning and tool calls.
  tasks: [text]

model:
  model_id: poolside/Laguna-S-2.1
  architecture: moe
  parameter_count: 118B
  active_parameters: 8B
  context_length: 1048576

gaudi:
  hardware: gaudi2
  cards: {total: 4, tp: 4, ep: false}
  image: {vllm_gaudi: releases/v0.30.0, vllm_gaudi_commit: 058f107, vllm_commit: ced6857a, gaudi_sw: 1.24.1}
  max_model_len: 131072
  env:
    PT_HPU_LAZY_MODE: "1"
    PT_HPU_ENABLE_LAZY_COLLECTIVES: "true"
    VLLM_SKIP_WARMUP: "true"
    VLLM_EXPONENTIAL_BUCKETING: "False"
    VLLM_PROMPT_BS_BUCKET_MIN: "1"
    VLLM_PROMPT_BS_BUCKET_STEP: "1"
    VLLM_PROMPT_BS_BUCKET_MAX: "4"
    VLLM_PROMPT_SEQ_BUCKET_MIN: "128"
    VLLM_PROMPT_SEQ_BUCKET_STEP: "1024"
    VLLM_PROMPT_SEQ_BUCKET_MAX: "2048"
    VLLM_PROMPT_CTX_BUCKET_MIN: "0"
    VLLM_PROMPT_CTX_BUCKET_STEP: "16"
    VLLM_PROMPT_CTX_BUCKET_MAX: "1008"
    VLLM_DECODE_BS_BUCKET_MIN: "1"
    VLLM_DECODE_BS_BUCKET_STEP: "4"
    VLLM_DECODE_BS_BUCKET_MAX: "16"
    VLLM_DECODE_BLOCK_BUCKET_MIN: "128"
    VLLM_DECODE_BLOCK_BUCKET_STEP: "1024"
    VLLM_DECODE_BLOCK_BUCKET_MAX: "5120"
    VLLM_GRAPH_RESERVED_MEM: "0.2"
    OMP_NUM_THREADS: "1"
    VLLM_ENGINE_READY_TIMEOUT_S: "3600"
    VLLM_ENGINE_ITERATION_TIMEOUT_S: "7200"
    VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS: "3600"
    VLLM_RPC_TIMEOUT: "7200000"
  serve_args:
    - --tensor-parallel-size
    - "4"
    - --dtype
    - bfloat16
    - --max-model-len
    - "131072"
    - --max-num-seqs
    - "16"
    - --block-size
    - "128"
    - --max-num-batched-tokens
    - "2048"
    - --enable-chunked-prefill
    - --enable-prefix-caching
    - --enable-prompt-tokens-details
    - --gpu-memory-utilization
    - "0.90"
    - --trust-remote-code
    - --no-async-scheduling
    - --reasoning-parser
    - poolside_v1
    - --tool-call-parser
    - poolside_v1
    - --enable-auto-tool-choice
    - --default-chat-template-kwargs
    - '{"enable_thinking": true}'
  required_fixes:
    - prompt-order
    - sampling-rows-refresh
    - structured-output-rows
    - so-row-owners
    - bad-words-index
    - logitsprocs-rows
    - logits-empty-guard
    - gather-logprobs-int32
    - logprobs-decode-guard
    - seeded-sampling
    - laguna-moe-sigmoid-routing
    - rank-exception-fatal
  notes:
    - At temperature 0 the reasoning often loops. Keep the model's own sampling settings, and allow many tokens.
    - Without enable_thinking in the default template arguments, the parser leaves the reasoning in the content.

fleet:
  probes: {exact: block, reasoning: block}
  rules:
    - flag: --tensor-parallel-size
      at_most: 4
      default: 1
      because: corrupts this model's output
      instead: use 4
    - flag: --tensor-parallel-size
      at_least: 4
      default: 1
      because: leaves too few cards for 235 GB of weights
      instead: use 4
    - flag: --max-model-len
      at_most: 131072
      because: lets a long prompt trip the cards' watchdog, which kills the engine
    - flag: --max-num-batched-tokens
      at_most: 2048
      because: lets a long prompt trip the cards' watchdog, which kills the engine
    - env: VLLM_DECODE_BLOCK_BUCKET_STEP
      at_least: 2
      default: 128
      when: VLLM_SKIP_WARMUP
      because: compiles a graph for every new context length while users wait, since warm-up is skipped
      instead: use 1024
    - env: VLLM_PROMPT_CTX_BUCKET_STEP
      at_least: 2
      default: 1
      when: VLLM_SKIP_WARMUP
      because: compiles a graph for every new context length while users wait, since warm-up is skipped
      instead: use 16
    - fix: laguna-moe-sigmoid-routing
      because: picks the wrong experts, so that answers read well and are wrong
    - image_from: v0.30.0
      because: is older than any on which this model is known to work
