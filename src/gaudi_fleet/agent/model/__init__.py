"""The types that are stored on a host or sent to one. Nothing here does I/O.

These modules do not use `from __future__ import annotations`: the codec reads their annotations at every start of the
agent, and would have to compile each one from its string.
"""
