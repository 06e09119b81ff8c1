"""The lab runs a test fleet on one machine, with hosts that boot real systemd in Linux namespaces.

The Gaudi cards, the Hugging Face hub and vLLM are fakes, which the code calls stand-ins.
"""
