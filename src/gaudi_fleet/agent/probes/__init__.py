"""Questions with known answers, put to an engine: `choose` picks them and `run` asks them."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["SettingError", "choose", "run"]

if TYPE_CHECKING:
    from .runner import run
    from .selection import choose
    from .settings import SettingError
else:

    def __getattr__(name):
        """On demand, since every command of the agent needs `model`, and only the gate needs the probes."""
        module = {"choose": ".selection", "run": ".runner", "SettingError": ".settings"}.get(name)
        if module is None:
            raise AttributeError(name)
        return getattr(importlib.import_module(module, __name__), name)
