"""Checks that the host has contiguous free memory, without which an engine cannot acquire even a healthy card."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When

FEWEST_BLOCKS = 64  # This margin is our own, since no figure is published.


def check(facts: HostFacts) -> Iterator[Fault]:
    """Only warn, since the kernel may still compact memory by itself."""
    blocks = facts.examination.kernel.free_blocks
    if blocks is not None and blocks < FEWEST_BLOCKS:
        yield Fault(
            f"its memory is fragmented, with {blocks} free blocks of 2 MiB, so an engine may fail to acquire a card",
            "write 1 to /proc/sys/vm/compact_memory",
            warning=True,
        )


CHECKS = (Check("fragmentation", Group.GAUDI, When.DOCTOR_ONLY, check),)
