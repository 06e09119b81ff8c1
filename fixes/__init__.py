"""Holds the fixes: patches for bugs in vLLM and vllm-gaudi, one in each folder, which apply_all.py installs.

They run inside vLLM's container, and import nothing of gaudi_fleet.
"""
