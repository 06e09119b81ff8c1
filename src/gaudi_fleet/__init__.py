"""Serve LLMs on bare-metal Intel Gaudi 2 hosts. The public interface is `use_fleet` and `gaudi_fleet.roles`."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from pathlib import Path

__all__ = ["use_fleet"]


def use_fleet(path: str | os.PathLike[str]) -> None:
    """Name the fleet file of an inventory. Call it in the inventory file; a relative path starts at its folder."""
    inventory = Path(sys._getframe(1).f_globals.get("__file__", ""))
    with _starting_quickly():
        from gaudi_fleet.remote import pyinfra_setup  # Imported late, because it brings in pyinfra.

        pyinfra_setup.use(inventory.parent / path, inventory if inventory.is_file() else None)
        if pyinfra_setup.current and pyinfra_setup.current.flag("operations"):  # This is a deploy.
            from gaudi_fleet import roles  # noqa: F401 (deploy.py imports it next, when bytecode is no longer saved)


@contextlib.contextmanager
def _starting_quickly() -> Iterator[None]:
    """Save the bytecode of what is imported meanwhile, and keep it out of the garbage collector's passes.

    pyinfra turns bytecode off to keep the user's folders clean. After an install that does not compile, such as an
    editable one or uv's, every run would compile this package and pydantic again.
    """
    dont_write_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, bool(sys.flags.dont_write_bytecode)
    gc.disable()
    try:
        yield
    finally:
        sys.dont_write_bytecode = dont_write_bytecode
        gc.freeze()
        gc.enable()
