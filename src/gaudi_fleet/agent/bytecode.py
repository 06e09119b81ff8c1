"""Python caches no bytecode for a zip archive, and would compile the agent anew for every command of every unit."""

from __future__ import annotations

import importlib.util
import io
import marshal
import zipfile

CHECKED_BY_HASH = (0b11).to_bytes(4, "little")  # the flags of PEP 552


def with_bytecode(archive: bytes) -> bytes:
    """For this Python. Any other falls back to the sources."""
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as files:
        for name in files.namelist():
            source = files.read(name)
            header = importlib.util.MAGIC_NUMBER + CHECKED_BY_HASH + importlib.util.source_hash(source)
            files.writestr(f"{name}c", header + marshal.dumps(compile(source, name, "exec", dont_inherit=True)))
    return buffer.getvalue()
