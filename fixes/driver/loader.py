"""Loads gaudi-fleet's patches as vLLM is imported. fixes/apply_all.py installs it as vllm/_fleet_fixes/__init__.py.

Each patched module ends with a call to `install`, so the patches take effect in every process that imports it. Only the
patches that applied.json lists are loaded, and without that file none is.
"""

import functools
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def install(module_name: str) -> None:
    for fix in _applied():
        fix.install(sys.modules[module_name])


@functools.cache
def _applied() -> list[Any]:
    try:
        folders = json.loads((HERE / "applied.json").read_bytes())
    except FileNotFoundError:
        return []
    spec = importlib.util.spec_from_file_location("fixkit", HERE / folders.pop("fixkit") / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    fixkit = sys.modules["fixkit"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fixkit)
    fixes = [fixkit.load_fix(fix_id, HERE / folder) for fix_id, folder in folders.items()]
    return sorted(fixes, key=lambda fix: (fix.order, fix.id))
