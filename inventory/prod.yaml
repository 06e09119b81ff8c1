# The fleet file: which models run, on which image, and how many of each. docs/fleet-file.md has every key.
name: prod

# The label is the vllm-gaudi version. These digests are examples: `gaudi-fleet image pin NAME:TAG` prints yours.
images:
  v0.26.0: registry.example.com/vllm-gaudi@sha256:2626262626262626262626262626262626262626262626262626262626262626
  v0.30.0: registry.example.com/vllm-gaudi@sha256:3030303030303030303030303030303030303030303030303030303030303030

# Secrets come from {env: NAME}, {file: PATH} or {command: [...]}, never from this file.
# registry_login: {user: deploy, password: {env: REGISTRY_PASSWORD}}
# weights: {token: {env: HF_TOKEN}}

endpoint:
  port: 8000  # every model, on every balancer
  aliases: {default: [laguna, gemma]}
# keys: {search: {secret: {env: SEARCH_KEY}, requests_per_minute: 600}}

services:
  gemma:
    recipe: google/gemma-4-31B-it  # `gaudi-fleet recipe list` shows the ids
    image: v0.26.0                 # change this line to upgrade
    replicas: 4                    # change this line to scale

  laguna:
    recipe: poolside/Laguna-S-2.1
    image: v0.30.0
    replicas: 2
