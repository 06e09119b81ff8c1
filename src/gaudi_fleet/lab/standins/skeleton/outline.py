"""Defines `Outline`, the nested mapping that describes a stub vLLM module, and merges two of them.

A class maps to its members, a signature to the names that its body uses, and "attributes" to their names.
In a module, "imports" maps to what it takes from others, each as `module:name`.
"""

from collections.abc import Mapping
from typing import Any

Outline = Mapping[str, "str | Outline"]


def joined(first: Outline, second: Outline) -> dict[str, Any]:
    """Merge two outlines recursively, since both may name the same module, class or function."""
    both: dict[str, Any] = dict(first)
    for name, body in second.items():
        both[name] = f"{both.get(name, '')} {body}" if isinstance(body, str) else joined(both.get(name, {}), body)
    return both
