"""Declares an alias that patches nothing itself, and only brings in the exact-sliding-window patch.

The Gaudi Cookbook has this name for a part of that patch, so its recipes may require it.
"""

from fixkit import Fix

FIX = Fix(order=14, needs=("exact-sliding-window",))
