"""`gaudi-fleet bench`: measures a server's latency and throughput over concurrencies and context lengths.

A *shape* is one context length at one concurrency, and a *round* sends that many requests at once. `sweep` decides
which rounds to send, and `agent.probes.load` sends them. `summary`, `findings` and `compare` are pure.
"""
