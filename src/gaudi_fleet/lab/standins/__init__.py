"""Fakes ("stand-ins") of what the test lab cannot have: Gaudi cards, the Hugging Face hub and vLLM.

They are copied into the lab's hosts and images.
"""
