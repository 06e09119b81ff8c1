"""Checks that a shared store of weights is mounted and writable.

Without the mount, a download would make a private copy on the root disk.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When
from gaudi_fleet.plan.weights import must_fetch
from gaudi_fleet.spec.model import Weights


def check(facts: HostFacts) -> Iterator[Fault]:
    """Check the store if the plan has a download for this host."""
    if any(must_fetch(facts.survey, target) for target in facts.staged):
        yield from _mount_faults(facts.survey, facts.fleet.weights)


def check_without_plan(facts: HostFacts) -> Iterator[Fault]:
    """Check the store even if no download is due.

    A read-only store that has all the weights is only a warning, since nothing fails until the next download.
    """
    lacks_weights = any(must_fetch(facts.survey, target) for target in facts.candidates)
    harmless = not (lacks_weights or facts.survey.weights_mount.writable)
    yield from (replace(fault, warning=harmless) for fault in _mount_faults(facts.survey, facts.fleet.weights))


def _mount_faults(survey: Survey, store: Weights) -> Iterator[Fault]:
    if not store.shared:
        return
    if absent := survey.weights_mount.absent:
        yield Fault(
            f"the shared store {store.path} is not mounted, though /etc/fstab lists {absent}", f"run `mount {absent}`"
        )
    elif survey.weights_mount.point == "/":
        yield Fault(
            f"the shared store {store.path} is not mounted: that folder is on the root file system",
            "mount it (with `mount --bind`, on the host that exports it), or remove `weights.shared`",
        )
    elif not survey.weights_mount.writable:
        yield Fault(
            f"root cannot write to the shared store {store.path}",
            "mount it read-write, and on NFS export it with no_root_squash",
        )


CHECKS = (
    Check("shared-store", Group.GAUDI, When.BEFORE_STAGING, check),
    Check("shared-store", Group.GAUDI, When.DOCTOR_ONLY, check_without_plan),
)
