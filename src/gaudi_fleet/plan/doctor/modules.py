"""Every module of Intel's driver must be loaded, and none of Ubuntu's in its place."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.doctor.case import Fault, HostFacts

# In the order of loading. habanalabs_compat is left out: habanalabs does not load without it, where it exists.
COMPANIONS = ("habanalabs_cn", "habanalabs_en", "habanalabs_ib")


def check(case: HostFacts) -> Iterator[Fault]:
    loaded, kernel = case.examination.kernel.modules, case.examination.kernel.release
    if "habanalabs" not in loaded:
        return  # card-count says so
    if not case.survey.cards.driver:
        yield Fault(
            "the loaded habanalabs module has no version, so it is the kernel's own and not Intel's",
            f"run `dkms autoinstall -k {kernel}` and reboot",
        )
    elif missing := [name for name in COMPANIONS if name not in loaded]:
        needed = ["ib_uverbs"] if "habanalabs_ib" in missing else []
        yield Fault(
            f"these kernel modules are not loaded: {', '.join(missing)}",
            f"run `modprobe -a {' '.join([*needed, *missing])}`",
        )
