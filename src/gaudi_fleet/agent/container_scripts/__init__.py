"""Scripts that run inside a vLLM container, with the image's Python. None can import the agent or another script."""
