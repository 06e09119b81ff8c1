"""`gaudi-fleet bench`: measures a server's latency and throughput over concurrencies and context lengths.

A *sweep* is one run of the benchmark. A *shape* is one context length at one concurrency, and a *round* sends that many
requests at once. A shape's first rounds are *cold*, and those after this warm-up are *warm*. `sweep` decides which
rounds to send, and `agent.probes.load` sends them. `summary`, `findings` and `compare` are pure.
"""
