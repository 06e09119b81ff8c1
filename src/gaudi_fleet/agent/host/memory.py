"""Compacts the host's memory before an engine starts, and recognises a start that failed because it was fragmented.

The driver needs 2 MiB of contiguous memory to open a card, and weights in the page cache can leave no such block.
"""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from .. import process

COMPACT = Path("/proc/sys/vm/compact_memory")
COMPACT_TIMEOUT = 60
NO_CONTEXT = "Failed to create context -12"  # The driver logs this when it finds no such block.


def compact(timeout: float = COMPACT_TIMEOUT) -> str:
    """Have the kernel compact memory, and return why it did not, or "" if it did.

    The write blocks until the kernel is done, and older kernels do not break it off even for SIGKILL. So another
    process makes it, and we do not wait for that process once the deadline has passed.
    """
    writer = subprocess.Popen(["sh", "-c", 'echo 1 >"$0"', COMPACT], stderr=subprocess.PIPE, text=True)
    try:
        _, error = writer.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        writer.kill()
        return f"the kernel had not finished after {timeout:g} s"
    return f"{COMPACT}: {error.rpartition(': ')[2].strip()}" if writer.returncode else ""


def fragmentation_caused(engine_log: str, since: float) -> bool:
    """Whether an engine that started at `since` failed to acquire a card only because memory was fragmented."""
    if not re.search(r"synStatus[= ]8\b", engine_log):
        return False
    kernel_log = process.attempt("journalctl", "--dmesg", "--output=cat", f"--since=@{since:.0f}", timeout=10).stdout
    return NO_CONTEXT in kernel_log
