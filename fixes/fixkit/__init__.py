"""Provides the library with which each fix.py declares its patch and wraps functions of vLLM or vllm-gaudi.

A copy is installed with the patches. Every module but `card` needs only the standard library.
"""

from fixkit.declaration import Fix, Stock, Wrap, load_fix, load_pack
from fixkit.overlay import Overlay
from fixkit.places import BATCH, PROFILES, RUNNER, VLLMS_SAMPLER, Has, Imports, Mentions, Reliance, Takes

__all__ = [
    "BATCH",
    "PROFILES",
    "RUNNER",
    "VLLMS_SAMPLER",
    "Fix",
    "Has",
    "Imports",
    "Mentions",
    "Overlay",
    "Reliance",
    "Stock",
    "Takes",
    "Wrap",
    "load_fix",
    "load_pack",
]
