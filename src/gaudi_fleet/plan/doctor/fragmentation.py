"""An engine cannot acquire a healthy card when the host has no free memory in one piece."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.doctor.case import Fault, HostFacts

FEWEST_BLOCKS = 64  # a margin of our own choosing: no figure is published


def check(case: HostFacts) -> Iterator[Fault]:
    """A warning, since the kernel may yet compact memory by itself."""
    blocks = case.examination.kernel.free_blocks
    if blocks is not None and blocks < FEWEST_BLOCKS:
        yield Fault(
            f"its memory is fragmented, with {blocks} free blocks of 2 MiB, so an engine may fail to acquire a card",
            "write 1 to /proc/sys/vm/compact_memory",
            warning=True,
        )
