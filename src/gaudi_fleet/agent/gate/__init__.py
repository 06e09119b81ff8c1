"""The gate is the health-check sidecar of a vLLM engine. It tests the engine, and tells HAProxy if it may get traffic.

The gate is "open" while the engine may get traffic, and "closed" otherwise.
"""
