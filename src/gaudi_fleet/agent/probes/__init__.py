"""Probes are test requests with known answers that show whether a vLLM engine works.

`choose` selects the probes for an engine, and `run` runs them.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Scheduling", "SettingError", "choose", "probe_for", "run"]

if TYPE_CHECKING:
    from .builtin import probe_for
    from .probe import Scheduling
    from .runner import run
    from .selection import choose
    from .settings import SettingError
else:

    def __getattr__(name):
        """Import on first use, so that importing one module of this package does not load every probe."""
        module = {
            "choose": ".selection",
            "run": ".runner",
            "SettingError": ".settings",
            "probe_for": ".builtin",
            "Scheduling": ".probe",
        }.get(name)
        if module is None:
            raise AttributeError(name)
        return getattr(importlib.import_module(module, __name__), name)
