"""Logs the fake vLLM server's start, heartbeats and requests to a file.

From that file, a test can tell what really ran without relying on what gaudi-fleet reports.
"""

from __future__ import annotations

import asyncio
import json
import os
import time
from pathlib import Path

from .core import Core

PULSE_SECONDS = 0.2


class Records:
    """Writes one file of JSON lines for this process, in the folder that `STANDIN_RECORDS` names, if it is set."""

    def __init__(self, core: Core) -> None:
        self._core, self._file = core, None
        if folder := os.environ.get("STANDIN_RECORDS"):
            self._file = Path(folder, f"{core.launch.port}-{core.started:.3f}.jsonl").open("a", buffering=1)  # noqa: SIM115
            self._write("start", fingerprint=core.launch.fingerprint, model=core.launch.names[0])
            self._pulse()

    def request(self, name: str | None) -> None:
        """Record a request that has an `X-Request-Id`, with the faults under which it is answered."""
        if name:
            self._write("request", id=name, faults=sorted(self._core.faults))

    def _pulse(self) -> None:
        """Record that the engine is alive, again and again, since one that is killed cannot record its end."""
        self._write("alive")
        asyncio.get_running_loop().call_later(PULSE_SECONDS, self._pulse)

    def _write(self, event: str, **fields: object) -> None:
        if self._file:
            print(json.dumps({"at": time.time(), "event": event, **fields}), file=self._file)
