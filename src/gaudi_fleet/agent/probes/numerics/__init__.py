"""Compares a vLLM engine's logprobs with recorded ones, to detect numerical errors.

The `drift`, `cache` and `padding` probes (correctness checks of an engine) use this package.
"""
