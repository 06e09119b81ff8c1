"""The Gaudi Cookbook's name for a part of exact-sliding-window, so that a recipe which requires it gets that fix."""

from fixkit import Fix

FIX = Fix(order=14, needs=("exact-sliding-window",))
