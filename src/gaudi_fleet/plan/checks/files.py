"""Checks a host for damage to the files that gaudi-fleet keeps there, and for disks that are full or read-only."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent import paths
from gaudi_fleet.plan import damage
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When

# HAProxy's files are checked under /run, and then written to /etc.
NEEDED_FOR_A_RELOAD = frozenset(map(str, (paths.CONFIG, paths.UNITS, paths.RUN, paths.BALANCER_RUN)))


def check_files(facts: HostFacts) -> Iterator[Fault]:
    return (Fault(*each) for each in damage.file_faults(facts.observed, facts.host))


def check_balancer_files(facts: HostFacts) -> Iterator[Fault]:
    if facts.host not in facts.observed.topology.gaudi:  # Otherwise they have been reported.
        yield from check_files(facts)


def check_disks(facts: HostFacts) -> Iterator[Fault]:
    """Report unwritable disks, so that a host does not stop an engine when it could not start another.

    An unwritable /tmp is only a warning, since starting an engine does not need it.
    """
    for disk, fault in zip(facts.survey.unwritable, damage.disk_faults(facts.observed, facts.host), strict=True):
        yield Fault(*fault, warning=disk.folders == ("/tmp",))


def check_disks_for_a_restart(facts: HostFacts) -> Iterator[Fault]:
    """Check the disks before a restart or a rollback too, for which `BEFORE_NEW_ENGINE` checks do not run."""
    if facts.staged and not facts.new_engines:
        yield from (fault for fault in check_disks(facts) if not fault.warning)


def check_balancer_disks(facts: HostFacts) -> Iterator[Fault]:
    """Report a balancer's unwritable disks, so that it is not left with half of a configuration."""
    for disk, fault in zip(facts.survey.unwritable, damage.disk_faults(facts.observed, facts.host), strict=True):
        yield Fault(*fault, warning=NEEDED_FOR_A_RELOAD.isdisjoint(disk.folders))


CHECKS = (
    Check("files", Group.GAUDI, When.DOCTOR_ONLY, check_files),
    Check("files", Group.BALANCER, When.DOCTOR_ONLY, check_balancer_files),
    Check("writable", Group.GAUDI, When.BEFORE_NEW_ENGINE, check_disks),
    Check("writable", Group.GAUDI, When.BEFORE_STAGING, check_disks_for_a_restart),
    Check("writable", Group.BALANCER, When.BEFORE_PLAN, check_balancer_disks),
)
