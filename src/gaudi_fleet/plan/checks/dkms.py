"""Checks that DKMS has built the driver for every installed kernel.

DKMS builds it for the running kernel only, so a boot into another kernel would lose the cards.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    kernel = facts.examination.kernel
    newest = max(kernel.installed, key=lambda release: [int(part) for part in re.findall(r"\d+", release)], default="")
    for release in sorted(release for release, built in kernel.installed.items() if not built):
        build = f"install linux-headers-{release} and run `dkms autoinstall -k {release}`"
        lacks = f"kernel {release} has no DKMS build of the driver"
        if release == kernel.release:
            yield Fault(f"the running {lacks}", build)
        elif release == newest:
            yield Fault(f"the installed {lacks}, and the next boot will use it", f"{build} before any reboot")
        else:
            yield Fault(f"the installed {lacks}", f"remove that kernel, or {build}", warning=True)


CHECKS = (Check("dkms", Group.GAUDI, When.DOCTOR_ONLY, check),)
