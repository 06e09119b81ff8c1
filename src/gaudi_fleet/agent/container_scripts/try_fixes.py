"""Applies the fixes (patches to vLLM and vllm-gaudi) in a temporary container, to test that they fit its image.

The patch files come on stdin and are written under the folder in the first argument. The other arguments go to
fixes/apply_all.py, the script that applies them.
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
