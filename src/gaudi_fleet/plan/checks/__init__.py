"""Lists the checks of hosts (cards, driver, disk, ports and more) that both a deploy and `gaudi-fleet doctor` run.

A check is a pure function from `HostFacts` to faults. To add one, write a module in this folder that defines `CHECKS`,
name it in `MODULES`, and give it a row in docs/operations.md. `plan.preflight` says what a deploy does with the faults,
and `plan.doctor` what `doctor` does.
"""

from __future__ import annotations

import importlib

from gaudi_fleet.plan.checks.check import Check

# Faults are reported in this order.
MODULES = (
    "card_count",
    "card_state",
    "missing_card",
    "verbs",
    "links",
    "card_users",
    "card_deaths",
    "modules",
    "dkms",
    "iommu",
    "kernel_log",
    "hugepages",
    "fragmentation",
    "runtime",
    "image",
    "disk",
    "files",
    "shared_store",
    "ports",
    "replicas",
    "slow_replicas",
    "exposure",
    "driver_change",
    "haproxy",
    "reach",
    "ejected",
)
CHECKS: tuple[Check, ...] = tuple(
    check for module in MODULES for check in importlib.import_module(f"{__name__}.{module}").CHECKS
)
