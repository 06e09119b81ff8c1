"""Decides which hosts need an update to their OS settings: hugepages, log rotation and needrestart's exemptions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.file import File
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.plan.host_files import differs
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.render.host_settings import hugepages_unit, log_rotation, needrestart_exemption


@dataclass(frozen=True)
class HostSettings:
    """The settings to write on one host."""

    files: tuple[File, ...] = ()
    hugepages: int | None = None  # the minimum to apply; 0 removes our unit, and None changes nothing


def changes(floor: int, observed: Observed, hosts: Iterable[str]) -> dict[str, HostSettings]:
    """Return the settings to apply on each host that has outdated ones. `floor` is the minimum number of hugepages."""
    rotation, unit, exemption = log_rotation(), hugepages_unit(floor), needrestart_exemption()
    found = {}
    for host in hosts:
        survey, is_gaudi = observed.surveys[host], host in observed.topology.gaudi
        hugepages = _hugepages(floor, unit, survey) if is_gaudi else None
        wanted = [*([rotation] if is_gaudi else ()), *([exemption] if survey.machine.needrestart else ())]
        files = (*(file for file in wanted if differs(file, survey)), *([unit] if hugepages else ()))
        if files or hugepages is not None:
            found[host] = HostSettings(files, hugepages)
    return found


def notes(floor: int, observed: Observed, hosts: Iterable[str]) -> Iterator[str]:
    """Yield a note for the hosts that have fewer hugepages than `floor` and cannot get more."""
    pages = {host: observed.surveys[host].machine.hugepages for host in hosts if host in observed.topology.gaudi}
    short = {host: found for host, found in pages.items() if found.count < floor}
    if read_only := [host for host, found in short.items() if not found.settable]:
        yield f"the floor of {floor} hugepages cannot be set on {', '.join(read_only)}: {paths.HUGEPAGES} is read-only"
    yield from (shortfall(host, found.count, floor) for host, found in short.items() if found.granted == found.count)


def shortfall(host: str, count: int, floor: int) -> str:
    return f"{host} has {count} of {floor} hugepages: its memory is too full or fragmented for more until it next boots"


def _hugepages(floor: int, unit: File, survey: Survey) -> int | None:
    """Return the minimum to apply, 0 to remove our unit, or None to do nothing.

    A request that the kernel has already met only in part is not repeated until the next boot.
    """
    pages = survey.machine.hugepages
    if not floor:
        return 0 if unit.path in survey.files else None
    untried = pages.count < floor and pages.count != pages.granted
    return floor if pages.settable and (untried or differs(unit, survey)) else None
