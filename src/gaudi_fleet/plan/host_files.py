"""Finds the systemd units, replica state files and HAProxy files that are outdated on each host.

Updating them restarts no vLLM engine.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gaudi_fleet.agent.model.file import File
from gaudi_fleet.agent.model.replica import Holds, Replica
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.plan.model import Plan
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.render.haproxy import Configuration
from gaudi_fleet.render.units import host_units, replica_units, stop_timeout


@dataclass(frozen=True)
class UnitChanges:
    """What must be rewritten on one Gaudi host for the replicas that it has or is about to get."""

    agent: bool  # True if the host has another version of the agent, or none
    files: tuple[File, ...]  # systemd units and drop-ins
    records: tuple[Replica, ...]  # replica records with settings that need no restart


def unit_changes(observed: Observed, plan: Plan, agent: str) -> dict[str, UnitChanges]:
    """Return the changes of each usable host that has any. `agent` is the file name of this version's agent."""
    arriving: dict[str, list[Replica]] = {}
    for step in plan.steps:
        arriving.setdefault(step.host, []).extend([step.new] if step.new else [])
    found = {}
    for host in plan.usable_hosts(observed):
        survey, records = observed.surveys[host], plan.records.get(host, ())
        replicas = {each.name: each for each in (*(status.replica for status in survey.replicas), *records)}.values()
        if all_replicas := [*replicas, *arriving.get(host, ())]:
            wanted = [
                *host_units(max(map(stop_timeout, all_replicas))),
                *(f for each in replicas for f in replica_units(each)),
            ]
            changes = UnitChanges(
                survey.agent != agent, tuple(file for file in wanted if differs(file, survey)), records
            )
            if changes.agent or changes.files or changes.records:
                found[host] = changes
    return found


def missing_holds(observed: Observed) -> Mapping[str, Holds]:
    """Return the holds of each host whose own copy is outdated, as after a hold made while it was unreachable."""
    wanted = {host: observed.hold_record.of_host(host) for host in observed.surveys}
    return {host: own for host, own in wanted.items() if set(own.holds) != set(observed.surveys[host].holds)}


def balancer_is_stale(survey: Survey, configuration: Configuration) -> bool:
    """Whether a balancer's files, or the configuration that its HAProxy has loaded, differ from this one."""
    loaded = survey.balancer.loaded if survey.balancer else None
    if loaded is None and not configuration.servers:
        return False  # HAProxy is not started until it has something to serve.
    return loaded != configuration.description or any(differs(file, survey) for file in configuration.files)


def differs(file: File, survey: Survey) -> bool:
    """Whether the host lacks this file, or has it with other content."""
    return survey.files.get(file.path) != file.digest
