"""Compares an engine's logprobs with recorded ones, for the `drift`, `cache` and `padding` probes."""
