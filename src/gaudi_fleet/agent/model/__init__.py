"""Defines the data types that gaudi-fleet stores on a host or sends to one. Nothing here does I/O.

These modules do not use `from __future__ import annotations`: the JSON codec reads their annotations at every start of
the agent (our program on the hosts), and would have to compile each one from its string.
"""
