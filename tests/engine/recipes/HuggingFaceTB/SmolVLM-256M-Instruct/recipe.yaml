# Gives the vLLM flags and health probes with which the tests serve a small vision model on the CPU.
meta:
  tasks: [text, multimodal]
model:
  model_id: HuggingFaceTB/SmolVLM-256M-Instruct
gaudi:
  cards: {total: 1}
  serve_args:
    - --dtype=float32
    - --enforce-eager
    - --skip-mm-profiling
    - --max-model-len=1024
    - --max-num-seqs=4
    - '--limit-mm-per-prompt={"image": 2}'
    # Five tiles an image, where the default is 17. With a single tile, vLLM 0.30.0 dies on its first image.
    - '--mm-processor-kwargs={"size": {"longest_edge": 1024}}'
fleet:
  # A CPU makes a few tokens a second, so the gate asks little. The tests ask for the other probes by name.
  probes:
    vision: "off"
    needle: {mode: "off", tokens: 256, max_tokens: 32}
    exact: {mode: "off", max_tokens: 32}
    logprobs: {mode: "off", requests: 8}
    sampling: {mode: "off", rounds: 1}
    isolation: {mode: "off", rounds: 1, concurrency: 4, max_tokens: 32}
    speed: "off"
    warm-up: {mode: "off", lengths: [128], batches: [4], within: 2m}
