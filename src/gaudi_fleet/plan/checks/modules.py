"""Checks that every kernel module of Intel's driver is loaded, and none of Ubuntu's in its place."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When

# These are in load order. habanalabs_compat is left out, because where it exists habanalabs cannot load without it.
COMPANIONS = ("habanalabs_cn", "habanalabs_en", "habanalabs_ib")


def check(facts: HostFacts) -> Iterator[Fault]:
    loaded, kernel = facts.examination.kernel.modules, facts.examination.kernel.release
    if "habanalabs" not in loaded:
        return  # `card-count` reports this.
    if not facts.survey.cards.driver:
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


CHECKS = (Check("modules", Group.GAUDI, When.DOCTOR_ONLY, check),)
