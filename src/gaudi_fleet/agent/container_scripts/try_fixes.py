"""Applies the fixes in a temporary container, to see whether they fit its image.

The files come on stdin and are written under the first argument. The other arguments go to the fix driver.
"""

from __future__ import annotations

import base64
import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    cookbook = Path(sys.argv[1])
    for name, content in json.load(sys.stdin).items():
        (cookbook / name).parent.mkdir(parents=True, exist_ok=True)
        (cookbook / name).write_bytes(base64.b64decode(content))
    os.execv(sys.executable, [sys.executable, str(cookbook / "fixes/apply_all.py"), *sys.argv[2:]])
