"""Defines `Overlay`, a proxy for an object that overrides a few of its attributes and leaves the object unchanged."""

from typing import Any


class Overlay:
    """Lets a fix run upstream's code on corrected attribute values, while all other code sees the real ones.

    Reads of any other attribute, and all assignments, go to the underlying object.
    """

    def __init__(self, base: Any, **replaced: Any) -> None:
        object.__setattr__(self, "_overlay_base", base)
        for name, value in replaced.items():
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._overlay_base, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._overlay_base, name, value)
