"""Implements `apply_all.py --self-test`: runs the patches' bug reproductions in a subprocess, and prints results."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from driver import DriverError
from driver.pack import PACK

DEADLINE = 900
EXIT_STATUS = {"right": 0, "skipped": 0, "wrong": 1, "error": 2}


def self_test(ids: Sequence[str], root: Path | None, *, as_json: bool) -> int:
    results = _run(ids, root)
    if as_json:
        print(json.dumps({"reproductions": results}, indent=2))
    else:
        for each in results:
            print(f"{each['id']:30} {each['status']:8} {each['name']}: {each['detail']}")
    return max((EXIT_STATUS[each["status"]] for each in results), default=0)


def _run(ids: Sequence[str], root: Path | None) -> list[dict[str, str]]:
    paths = [PACK, root and root.resolve(), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}
    with tempfile.TemporaryDirectory() as folder:
        # The results come back in a file, because vLLM logs to both stdout and stderr.
        report = Path(folder) / "report.json"
        command = [sys.executable, "-B", "-m", "selftest.run", str(report), *ids]
        try:
            done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, timeout=DEADLINE)
        except subprocess.TimeoutExpired:
            raise DriverError(f"the self-test did not end within {DEADLINE} s; try one fix at a time") from None
        if not report.exists():
            last_words = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
            raise DriverError(f"the self-test could not run (exit {done.returncode}): {''.join(last_words)}")
        results: list[dict[str, str]] = json.loads(report.read_bytes())
    return results
