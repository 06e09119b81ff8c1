"""A stand-in for `vllm serve`. It holds no model: it reads the prompt, and follows recordings of real vLLM.

It is copied into the lab's images on its own, so it uses the standard library and relative imports only.
"""
