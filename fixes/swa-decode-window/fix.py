"""Declares an alias of the exact-sliding-window patch, which makes sliding-window attention see exactly its window.

The alias patches nothing itself. The Gaudi Cookbook, an outside collection of model recipes, has this name for a part
of that patch, so its recipes may require it.
"""

from fixkit import Fix

FIX = Fix(order=14, needs=("exact-sliding-window",))
