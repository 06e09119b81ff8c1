# Environment, flags and fixes are those of the Gaudi Cookbook's recipe for this model, which its authors verified on
# four Gaudi 2 cards: https://github.com/thediymaker/gaudi-cookbook. The wording and the `fleet` key are ours.
meta:
  title: Gemma 4 31B IT
  provider: Google
  description: Dense chat model that reads text and up to 64 images a prompt. BF16, 128K context, tool calls.
  tasks: [text, multimodal]

model:
  model_id: google/gemma-4-31B-it
  architecture: dense
  parameter_count: 31B
  context_length: 262144

gaudi:
  hardware: gaudi2
  cards: {total: 4, tp: 4, ep: false}
  image: {vllm_gaudi: v0.26.0, vllm_gaudi_commit: b059f9c, vllm_commit: 568afb3a, gaudi_sw: 1.24.1}
  max_model_len: 131072
  env:
    PT_HPU_LAZY_MODE: "1"
    PT_HPU_ENABLE_LAZY_COLLECTIVES: "true"
    VLLM_SKIP_WARMUP: "true"
    VLLM_MULTIMODAL_BUCKETS: "None"
    VLLM_GRAPH_RESERVED_MEM: "0.3"
    VLLM_GRAPH_PROMPT_RATIO: "0.15"
    VLLM_GRAPH_PROMPT_STRATEGY: "max_bs"
    VLLM_GRAPH_DECODE_STRATEGY: "max_bs"
    VLLM_EXPONENTIAL_BUCKETING: "True"
    VLLM_PROMPT_BS_BUCKET_MIN: "1"
    VLLM_PROMPT_BS_BUCKET_STEP: "1"
    VLLM_PROMPT_BS_BUCKET_MAX: "8"
    VLLM_DECODE_BS_BUCKET_MIN: "1"
    VLLM_DECODE_BS_BUCKET_STEP: "1"
    VLLM_DECODE_BS_BUCKET_MAX: "16"
    VLLM_PROMPT_SEQ_BUCKET_MIN: "128"
    VLLM_PROMPT_SEQ_BUCKET_STEP: "4096"
    VLLM_PROMPT_SEQ_BUCKET_MAX: "131072"
    VLLM_DECODE_BLOCK_BUCKET_MIN: "128"
    VLLM_DECODE_BLOCK_BUCKET_STEP: "1024"
    VLLM_DECODE_BLOCK_BUCKET_MAX: "4096"
    VLLM_ENGINE_ITERATION_TIMEOUT_S: "3600"
    VLLM_RPC_TIMEOUT: "3600000"
  serve_args:
    - --tensor-parallel-size
    - "4"
    - --max-model-len
    - "131072"
    - --max-num-seqs
    - "16"
    - --gpu-memory-utilization
    - "0.78"
    - --block-size
    - "128"
    - --max-num-batched-tokens
    - "8192"
    - --enable-chunked-prefill
    - --enable-prompt-tokens-details
    - --enable-auto-tool-choice
    - --tool-call-parser
    - gemma4
    - --limit-mm-per-prompt
    - '{"image":64,"video":0}'
    - --trust-remote-code
    - --tokenizer
    - /tmp/gemma4-bos-tokenizer
  required_fixes:
    - prompt-order
    - sampling-rows-refresh
    - structured-output-rows
    - bad-words-index
    - logitsprocs-rows
    - async-discard-counter
    - resumed-prefill-logits
    - gather-logprobs-int32
    - prompt-logprobs
    - logprobs-decode-guard
    - seeded-sampling
    - mm-merge-idxcopy
    - rank-exception-fatal
    - gemma4-required-tool-grammar
    - gemma4-buffered-tool-args
    - gemma4-bos-tokenizer
  notes:
    - The server adds <bos> to raw prompts. A client that adds its own gets two, and worse answers.
    - Thinking is off unless a request sets enable_thinking in chat_template_kwargs.
    - To turn warm-up on, also remove VLLM_MULTIMODAL_BUCKETS, or the plugin fails at start.
    - With another pack than the builtin one, penalties may be ignored, and logprob_token_ids may not work.
    - Without the fix attention-query-split, prompts beyond about 68,000 tokens meet a shape that gives NaN.

fleet:
  probes: {logprobs: block, bos: block, vision: block}
  rules:
    - flag: --tool-parser-plugin
      never: "*gemma4_buffered*"
      because: loads a plugin that imports a module which vLLM no longer has
      instead: remove it; the gemma4 parser with this recipe's fixes does the same job
    - flag: --tool-call-parser
      never: gemma4_buffered
      because: names a plugin that imports a module which vLLM no longer has
      instead: use gemma4
    - fix: gather-logprobs-int32
      because: gives wrong top_logprobs, with no error
    - flag: --tokenizer
      with_fix: gemma4-bos-tokenizer
      because: cannot work, since the step writes the tokenizer that the flag loads
