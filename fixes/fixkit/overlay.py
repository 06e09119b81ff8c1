"""A view of an object with a few attributes replaced."""

from typing import Any


class Overlay:
    """Lets upstream's own code run on corrected facts, while everyone else still sees the object as it is."""

    def __init__(self, base: Any, **replaced: Any) -> None:
        object.__setattr__(self, "_overlay_base", base)
        for name, value in replaced.items():
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._overlay_base, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._overlay_base, name, value)
