"""Finds the cause of a failure in a vLLM log or a kernel log. cause.py is the entry point. Nothing here does I/O."""
