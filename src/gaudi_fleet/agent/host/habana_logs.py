"""Reads recent errors from the logs that Intel's Gaudi software writes in a vLLM container, under $HABANA_LOGS."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from pathlib import Path

from ..diagnosis.habana import HabanaError, errors_in

# An older error is not taken for the cause of a death. An engine that hangs is killed well within this time.
RECENT_SECONDS = 3600
TAIL_BYTES = 2**18
ERRORS_KEPT = 20


def last_errors(folder: Path, since: float) -> str:
    """Return a line for each recent error of the start that began at `since`, the earliest first.

    The `dfa_` files are dumps of a failed card's registers and queues, and are left to a person.
    """
    since = max(since, time.time() - RECENT_SECONDS)
    files = (Path(top, name) for top, _, names in os.walk(folder) for name in names if not name.startswith("dfa_"))
    errors = (error for file in files for error in _errors_of(file, folder) if error.at >= since)
    first_of_each: dict[str, HabanaError] = {}
    for error in sorted(errors):
        first_of_each.setdefault(error.text, error)
    return "".join(f"{error}\n" for error in list(first_of_each.values())[:ERRORS_KEPT])


def _errors_of(path: Path, folder: Path) -> list[HabanaError]:
    with contextlib.suppress(OSError):
        found = path.lstat()  # The container wrote the folder, so a link there must not lead to a file of the host.
        if stat.S_ISREG(found.st_mode) and path.suffix in (".log", ".txt"):
            with path.open("rb") as file:
                file.seek(max(found.st_size - TAIL_BYTES, 0))
                tail = file.read(TAIL_BYTES).decode(errors="replace")
            return list(errors_in(str(path.relative_to(folder)), tail, found.st_mtime))
    return []
