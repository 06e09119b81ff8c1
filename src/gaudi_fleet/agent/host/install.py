"""Python caches no bytecode for a zip archive, and would compile the agent anew for every command of every unit."""

from __future__ import annotations

import base64
import importlib.util
import io
import marshal
import zipfile

from .. import paths, store
from ..rpc.calls import change

# The flags of PEP 552 for bytecode that is used without a look at its source. An installed archive never changes.
UNCHECKED_HASH = (0b01).to_bytes(4, "little")


def with_bytecode(archive: bytes) -> bytes:
    """For this Python. Any other falls back to the sources."""
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as files:
        for name in files.namelist():
            source = files.read(name)
            header = importlib.util.MAGIC_NUMBER + UNCHECKED_HASH + importlib.util.source_hash(source)
            files.writestr(f"{name}c", header + marshal.dumps(compile(source, name, "exec", dont_inherit=True)))
    return buffer.getvalue()


@change
def put_agent(fleet: str, name: str, content: str) -> None:
    """Under a name of its own: a running agent reads its archive for as long as it runs."""
    store.write(paths.OWNER, fleet.encode())
    store.write(paths.AGENTS / name, with_bytecode(base64.b64decode(content)))
