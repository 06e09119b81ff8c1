"""Builds the agent, the program that gaudi-fleet runs on hosts, into one zip archive that a host's Python can run."""

from __future__ import annotations

import base64
import functools
import hashlib
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from gaudi_fleet import agent

MAIN = """\
import os, sys
# Resolve the link now, because an upgrade may move it while this process still has modules to import.
sys.path[0] = os.path.realpath(sys.path[0])
from gaudi_agent.main import main
main(sys.argv[1:])
"""

# The program that SSH starts on a host. It uses the installed archive of this version if that is whole, since it
# has bytecode. Otherwise it asks for the archive and keeps it in memory, so that reading a host leaves no trace.
# The garbage collector is off until the first reply, because nearly all that the imports create stays in use.
# It must have no backslash or single quote, since the login shell may be fish, which reads escapes even in quotes.
SEND_ARCHIVE = "gaudi-fleet agent wanted"
BOOTSTRAP = f"""\
import gc, os, sys, zipimport
gc.disable()
archive = sys.argv[1]
try:
    zipimport.zipimporter(archive)
except (ImportError, EOFError):
    print()
    print("{SEND_ARCHIVE}", flush=True)
    file = open(os.memfd_create("agent"), "wb")
    file.write(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
    file.flush()
    archive = "/proc/self/fd/%d" % file.fileno()
sys.path.insert(0, archive)
from gaudi_agent.main import main
main(["session"])
"""


class Zipapp:
    """The agent's archive. It is named by a hash of its sources, so one version has the same name on every machine."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        digest = hashlib.sha256()
        for name, content in files.items():
            digest.update(b"%s %d %s" % (name.encode(), len(content), content))
        self.name = f"{digest.hexdigest()[:12]}.pyz"

    @functools.cached_property
    def content(self) -> bytes:
        """The archive itself, which is built only if some host lacks it."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in self._files.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()

    @functools.cached_property
    def base64(self) -> str:
        return base64.b64encode(self.content).decode()


@functools.cache
def build() -> Zipapp:
    root = Path(agent.__file__).parent
    files = {f"gaudi_agent/{path.relative_to(root)}": path.read_bytes() for path in sorted(root.rglob("*.py"))}
    return Zipapp({"__main__.py": MAIN.encode(), **files})
