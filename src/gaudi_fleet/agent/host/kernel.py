"""Reads the kernel's command line, modules, memory and log on a Gaudi host."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from .. import process
from ..model.doctor import Kernel, is_retraining
from .links import INTERNAL_PORTS

HUGE_ORDER = 9  # The order of a 2 MiB block, which the driver needs for each new context.
LOG_LINES_KEPT = 300
LINK_DOWN = re.compile(r"\bPort (\d+) link down")


def read() -> Kernel:
    images = (image.name.removeprefix("vmlinuz-") for image in Path("/boot").glob("vmlinuz-*"))
    return Kernel(
        release=_text("/proc/sys/kernel/osrelease").strip(),
        options=tuple(option for option in _text("/proc/cmdline").split() if "iommu" in option),
        installed={each: any(Path("/lib/modules", each).glob("updates/dkms/habanalabs.ko*")) for each in images},
        modules=tuple(sorted(folder.name for folder in Path("/sys/module").glob("habanalabs*"))),
        huge_mib=parse_huge_mib(_text("/proc/meminfo")),
        free_blocks=parse_free_blocks(_text("/proc/buddyinfo")),
        log=driver_log_lines(
            process.attempt("journalctl", "--dmesg", "--output=cat", "--lines=50000", timeout=10).stdout
        ),
    )


def parse_huge_mib(meminfo: str) -> int | None:
    pages, kib = (re.search(rf"^{name}:\s*(\d+)", meminfo, re.M) for name in ("HugePages_Total", "Hugepagesize"))
    return int(pages[1]) * int(kib[1]) // 1024 if pages and kib else None


def parse_free_blocks(buddyinfo: str) -> int | None:
    """Count the free blocks of 2 MiB in /proc/buddyinfo, whose rows list free blocks by order.

    The DMA zones are left out, since the kernel keeps them for devices that need them.
    """
    rows = [row.split()[HUGE_ORDER:] for row in re.findall(r"zone +Normal +([\d ]+)", buddyinfo)]
    return sum(int(blocks) << order for row in rows for order, blocks in enumerate(row)) if rows else None


def driver_log_lines(log: str) -> tuple[str, ...]:
    """Return the driver's lines of the kernel log since it was last loaded.

    Earlier errors were cleared by that load.
    """
    lines = [line for line in log.splitlines() if re.search(r"habanalabs|accel\d|page allocation failure", line)]
    loads = [number for number, line in enumerate(lines) if "habanalabs: loading driver" in line]
    lines = list(dict.fromkeys(_without_ordinary_drops(lines[max(loads, default=0) :])))
    # Keep both ends: cards fail while they start, and memory runs out late.
    return (*lines[:LOG_LINES_KEPT], *lines[LOG_LINES_KEPT:][-LOG_LINES_KEPT:])


def _without_ordinary_drops(lines: list[str]) -> list[str]:
    """Leave out the lines about links that went down, unless port 9 does so more often than resets explain."""
    ports = (int(found[1]) for found in map(LINK_DOWN.search, lines) if found)
    if is_retraining(Counter(port for port in ports if port in INTERNAL_PORTS)):
        return lines
    return [line for line in lines if not LINK_DOWN.search(line)]


def _text(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
