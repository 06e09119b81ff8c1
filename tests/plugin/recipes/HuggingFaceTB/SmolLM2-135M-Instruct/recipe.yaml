# Gives the settings and health probes with which the tests serve a small chat model on vllm-gaudi, on the CPU.
meta:
  tasks: [text]
model:
  model_id: HuggingFaceTB/SmolLM2-135M-Instruct
gaudi:
  cards: {total: 1}
  env:
    PT_HPU_LAZY_MODE: "1"
    VLLM_SKIP_WARMUP: "true"
  serve_args:
    - --dtype=float32
    - --max-model-len=2048
    - --max-num-batched-tokens=256  # so that the needle takes several chunks
    - --max-num-seqs=8
    - --enable-auto-tool-choice
    - --tool-call-parser=hermes
    # The model's own template ignores tools.
    - --chat-template=$COOKBOOK/recipes/HuggingFaceTB/SmolLM2-135M-Instruct/tools.jinja
fleet:
  # The model is too small for `exact` and `isolation`, and a CPU too slow for the usual lengths.
  probes:
    tools: {mode: block, max_tokens: 64}
    needle: {mode: block, tokens: 768, max_tokens: 32}
    logprobs: {mode: block, requests: 16}
    sampling: {mode: block, rounds: 1}
    exact: "off"
    isolation: "off"
    speed: "off"
    warm-up: "off"
