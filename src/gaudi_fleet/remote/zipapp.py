"""The host agent as one file."""

from __future__ import annotations

import base64
import functools
import hashlib
import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from gaudi_fleet import agent

MAIN = """\
import os, sys
if sys.path[0].endswith(".pyz"):  # past the link, which an upgrade moves while this process still imports
    sys.path[0] = os.path.realpath(sys.path[0])
from gaudi_agent.main import main
main(sys.argv[1:])
"""


@dataclass(frozen=True)
class Zipapp:
    name: str  # from its sources, so the same on every controller
    content: bytes = field(repr=False)

    @functools.cached_property
    def base64(self) -> str:
        return base64.b64encode(self.content).decode()


@functools.cache
def build() -> Zipapp:
    root = Path(agent.__file__).parent
    files = {f"gaudi_agent/{path.relative_to(root)}": path.read_bytes() for path in sorted(root.rglob("*.py"))}
    digest, buffer = hashlib.sha256(), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {"__main__.py": MAIN.encode(), **files}.items():
            digest.update(b"%s %d %s" % (name.encode(), len(content), content))
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return Zipapp(f"{digest.hexdigest()[:12]}.pyz", buffer.getvalue())
