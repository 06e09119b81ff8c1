"""A step of its own, before `vllm serve`: see apply.py."""

from fixkit import Fix

FIX = Fix(order=220, usage="MODEL OUT_DIR")
