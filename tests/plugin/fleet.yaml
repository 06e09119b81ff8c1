# Describes the service that test_deploy.py deploys to simulated hosts: the real vllm-gaudi, on the CPU.
# The image is added once it is in the registry.
name: plugin
weights:
  endpoint: http://10.77.0.2:8080  # the stand-in hub, with real weights
timers:
  watch_interval: 2s
  restart_delay: 1s

services:
  text:
    recipe: HuggingFaceTB/SmolLM2-135M-Instruct
    image: v0.26.0
    replicas: 2
    port: 8001
    mounts:
      - /opt/shim:/opt/shim:ro
      - /opt/dependencies:/opt/dependencies  # Python writes their bytecode there
      - /opt/plugin:/opt/plugin  # the host's own copy, which the fixes are applied to
    start_timeout: 20m
    drain_timeout: 10m
