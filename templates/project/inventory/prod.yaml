# The fleet file. `gaudi-fleet check inventory/prod.py` validates it, and `gaudi-fleet schema fleet` lists every key.
name: prod

# The label is the image's vllm-gaudi version. `gaudi-fleet image pin NAME:TAG` prints the reference with its digest.
images:
  v0.26.0: registry.example.com/vllm-gaudi@sha256:DIGEST

# A secret is {env: NAME}, {file: PATH} or {command: [...]}. Its value never goes in this file.
# registry_login: {user: deploy, password: {env: REGISTRY_PASSWORD}}
# weights: {token: {env: HF_TOKEN}}
# tls: {certificate: certs/llm.pem}

# Every model answers at this port of every balancer. A request's `model` is the model's id or the service's name.
endpoint:
  port: 8000
  # aliases: {default: [gemma]}
  # cors: ["https://chat.example.com"]

# With no keys, anybody who reaches a balancer may use the fleet. `gaudi-fleet key new NAME` makes one.
# keys: {search: {secret: {env: SEARCH_KEY}, services: [gemma], requests_per_minute: 600, concurrent: 8}}

services:
  gemma:
    recipe: google/gemma-4-31B-it  # see `gaudi-fleet recipe list`; yours go in recipes/<org>/<model>/recipe.yaml
    image: v0.26.0                 # change this line to upgrade
    replicas: 2                    # change this line to scale; with two, an upgrade needs no downtime
    # api_keys: [{env: GEMMA_KEY}]  # keys with no name, for this service alone
    # served_names: [gemma]
    # args: [--max-num-seqs, 8]
