"""Fakes `vllm serve` for tests, with no model: it answers from the prompt's text, and imitates recorded vLLM replies.

It is copied into the test lab's container images on its own, so it uses the standard library and relative imports only.
"""
