"""Declares the fix that makes Gemma 4's tokenizer add <bos>. It patches no code: run apply.py before `vllm serve`."""

from fixkit import Fix

FIX = Fix(order=220, usage="MODEL OUT_DIR")
