"""Looks in the kernel log for known errors that the driver has reported since it was loaded."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When

# The options in Intel's modprobe.d file mean nothing to the module of the same name that Ubuntu ships.
IN_TREE = "the kernel's own habanalabs module was loaded in place of Intel's: run `dkms autoinstall` and reboot"


def check(facts: HostFacts) -> Iterator[Fault]:
    """Only warn, since a log describes the past. The other checks say what is still broken."""
    # Every deploy imports this module but never runs it, and should not pay for compiling the log signatures.
    from gaudi_fleet.agent.diagnosis.cause import diagnose

    addresses: dict[str, list[str]] = {}
    for line in facts.examination.kernel.log:
        if found := IN_TREE if "habanalabs: unknown parameter" in line else diagnose(line):
            addresses.setdefault(found, []).extend(re.findall(r"\b[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d", line))
    for found, cards in addresses.items():
        cause, _, next_step = found.partition(": ")
        where = f" ({', '.join(sorted(set(cards)))})" if cards else ""
        yield Fault(f"the kernel log says that {cause}{where}", next_step, warning=True)


CHECKS = (Check("kernel-log", Group.GAUDI, When.DOCTOR_ONLY, check),)
