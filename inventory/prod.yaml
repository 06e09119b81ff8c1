name: prod
images: {v0.20.0: registry.example.com/vllm-gaudi@sha256:abababababababababababababababababababababababababababababababab, v0.26.0: registry.example.com/vllm-gaudi@sha256:abababababababababababababababababababababababababababababababab, v0.30.0: registry.example.com/vllm-gaudi@sha256:abababababababababababababababababababababababababababababababab, v0.31.0: registry.example.com/vllm-gaudi@sha256:abababababababababababababababababababababababababababababababab}
services:
  llm:
    recipe: google/gemma-4-31B-it
    image: v0.26.0
    replicas: 2
    port: 8001
