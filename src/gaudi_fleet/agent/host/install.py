"""Installs gaudi-fleet's host program (the agent), a Python zip archive, and adds precompiled bytecode to it."""

from __future__ import annotations

import base64
import importlib.util
import io
import marshal
import zipfile

from .. import paths, store
from ..rpc.calls import change
from . import identity

# The flags of PEP 552 for bytecode that is used without a look at its source. An installed archive never changes.
UNCHECKED_HASH = (0b01).to_bytes(4, "little")


def with_bytecode(archive: bytes) -> bytes:
    """Return the archive with bytecode for this Python. Any other Python falls back to the sources.

    Python caches no bytecode for a zip archive, so it would otherwise compile the agent for every command.
    """
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as files:
        for name in files.namelist():
            source = files.read(name)
            header = importlib.util.MAGIC_NUMBER + UNCHECKED_HASH + importlib.util.source_hash(source)
            files.writestr(f"{name}c", header + marshal.dumps(compile(source, name, "exec", dont_inherit=True)))
    return buffer.getvalue()


@change
def put_agent(fleet: str, name: str, content: str) -> None:
    """Claim the host for a fleet, and install the archive, which is given in base64.

    Each version has its own file, because a running agent keeps reading its archive.
    """
    identity.join(fleet)
    store.write(paths.AGENTS / name, with_bytecode(base64.b64decode(content)))
