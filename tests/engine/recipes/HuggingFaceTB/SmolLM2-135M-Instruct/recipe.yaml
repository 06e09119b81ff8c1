# Gives the vLLM flags and health probes with which the tests serve a small chat model on the CPU.
meta:
  tasks: [text]
model:
  model_id: HuggingFaceTB/SmolLM2-135M-Instruct
gaudi:
  cards: {total: 1}
  serve_args:
    - --dtype=float32
    - --enforce-eager
    - --max-model-len=8192
    - --max-num-batched-tokens=64  # so that a long prompt takes many steps
    - --max-num-seqs=8
    - --enable-auto-tool-choice
    - --tool-call-parser=hermes
    # The model's own template ignores tools.
    - --chat-template=$COOKBOOK/recipes/HuggingFaceTB/SmolLM2-135M-Instruct/tools.jinja
fleet:
  # A CPU makes a few tokens a second, so the gate asks little. The tests ask for the other probes by name.
  probes:
    tools: {mode: "off", max_tokens: 48}
    needle: {tokens: 256, max_tokens: 32}
    exact: {mode: "off", max_tokens: 32}
    logprobs: {mode: "off", requests: 8}
    sampling: {mode: "off", rounds: 1}
    isolation: {mode: "off", rounds: 1, concurrency: 4, max_tokens: 32}
    cache: {mode: "off", max_tokens: 16}
    padding: {mode: "off", tokens: 512, max_tokens: 16}
    speed: "off"
    warm-up: {mode: "off", lengths: [128], batches: [4], within: 2m}
