"""On kernel 6.8, a model's output is garbled unless the IOMMU passes the cards through."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gaudi_fleet.plan.doctor.case import Case, Fault

NEEDED = {"intel_iommu": "on", "iommu": "pt"}
SERIES = (6, 8)


def check(case: Case) -> Iterator[Fault]:
    kernel = case.examination.kernel
    series = tuple(int(part) for part in re.findall(r"\d+", kernel.release)[:2])
    given = dict(option.partition("=")[::2] for option in kernel.options)  # the last one counts
    missing = " ".join(
        f"{name}={value}" for name, value in NEEDED.items() if value not in given.get(name, "").split(",")
    )
    if missing and series == SERIES:
        yield Fault(
            f"kernel {kernel.release} runs without `{missing}`, which garbles a model's output",
            "add that to GRUB_CMDLINE_LINUX in /etc/default/grub, run `update-grub` and reboot",
        )
