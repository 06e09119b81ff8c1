"""Records the last day's unexpected exits of this host's vLLM engines.

Each replica has its own file, so that each file has one writer.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path

from .. import paths, store
from ..model.death import REMEMBERED_SECONDS, Death, Deaths

FILE = "deaths"  # It has no .json suffix, because the .json files in its folder are read as records of probe runs.


def record(replica: str, death: Death) -> None:
    path = paths.RUNS / replica / FILE
    with contextlib.suppress(OSError):  # An engine must start again on a full disk too.
        store.save(path, Deaths((*_recent_in([path]), death)))


def recent() -> tuple[Death, ...]:
    return _recent_in(sorted(paths.RUNS.glob(f"*/{FILE}")))


def _recent_in(files: Iterable[Path]) -> tuple[Death, ...]:
    stored = (death for file in files for death in (store.find(Deaths, file) or Deaths()).deaths)
    return tuple(death for death in stored if death.at > time.time() - REMEMBERED_SECONDS)
