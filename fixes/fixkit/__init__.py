"""What a fix is written with. A copy is installed with the fixes. All but `card` need only the standard library."""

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
