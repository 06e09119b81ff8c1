# Describes the services that the tests of real vLLM on the CPU deploy to simulated hosts.
# The images are added once they are in the registry. Each test deploys the services that it needs.
name: engine
weights:
  endpoint: http://10.77.0.2:8080  # the stand-in hub, with real weights
timers:
  watch_interval: 2s
  restart_delay: 1s
  probe_retry: 5s

x-common: &common
  image: v0.30.0
  replicas: 1
  mounts: ["/opt/engines:/opt/engines"]  # vLLM's dependencies, and their bytecode
  # The fixes that touch only `vllm`.
  fixes:
    only:
      - logits-empty-guard
      - logprobs-decode-guard
      - rank-exception-fatal
      - rope-cpu-cache
      - xgrammar-generation-eos-stop
      - gemma4-buffered-tool-args
  start_timeout: 20m
  drain_timeout: 10m

services:
  text:
    <<: *common
    recipe: HuggingFaceTB/SmolLM2-135M-Instruct
    port: 8001
  vision:
    <<: *common
    recipe: HuggingFaceTB/SmolVLM-256M-Instruct
    port: 8002
  embedder:
    <<: *common
    recipe: sentence-transformers/all-MiniLM-L6-v2
    port: 8003
