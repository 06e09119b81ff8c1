"""Serve LLMs on bare-metal Intel Gaudi 2 hosts. The public surface is `use_fleet` and `gaudi_fleet.roles`."""

from __future__ import annotations

import os
import sys
from pathlib import Path

__all__ = ["use_fleet"]


def use_fleet(path: str | os.PathLike[str]) -> None:
    """Call this in an inventory file. A relative path starts at that file's folder."""
    from gaudi_fleet.remote import pyinfra_setup  # not at the top: it brings in pyinfra

    inventory = Path(sys._getframe(1).f_globals.get("__file__", ""))
    pyinfra_setup.use(inventory.parent / path, inventory if inventory.is_file() else None)
