"""Giving hosts what they lack, while their replicas go on serving."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from gaudi_fleet.agent.host import apt
from gaudi_fleet.agent.host.provision import configure, install, reserve_hugepages
from gaudi_fleet.agent.jobs import driver
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import checks
from gaudi_fleet.plan.host_settings import shortfall
from gaudi_fleet.roles.role import on_each_host
from gaudi_fleet.roles.run import Run
from gaudi_fleet.roles.staging import put_agent


@on_each_host("Provision hosts", lambda run: run.proposal.provisioned)
def provision(run: Run, host: str) -> None:
    setup, link, watch = run.proposal.setup, run.hosts[host], partial(run.display.job, host)
    needs, change, settings = setup.needs.get(host), setup.drivers.get(host), run.proposal.settings.get(host)
    if needs or change or (settings and settings.hugepages):
        put_agent(run, host)
    if needs:
        with run.downloads:
            link.job("packages", watch, install, needs.packages, needs.docker, access(run, needs.release))
        read_again(run, host, check=not change)
    if settings:
        link.call(configure, settings.files, settings.hugepages)
        if (floor := settings.hugepages) and (count := link.job("hugepages", watch, reserve_hugepages)) < floor:
            run.warn(shortfall(host, count, floor))
    if change:
        with run.downloads:
            link.job("driver-download", watch, driver.download, change.packages, access(run, change.release))


def access(run: Run, release: str | None) -> apt.Access:
    wanted, timeout = run.fleet.provision, run.fleet.timers.stage_timeout
    if release is None:
        return apt.Access(timeout)
    source = apt.Source(wanted.repository, wanted.repository_key, release)
    return apt.Access(timeout, source, run.fleet.downloads.proxy, run.secrets.ca)


def read_again(run: Run, host: str, check: bool = True) -> None:
    """The plan took this host for what it should have become."""
    survey = run.hosts.survey(host)
    run.observed = replace(run.observed, surveys={**run.observed.surveys, host: survey})
    if check and host in run.site.gaudi and (faults := checks.check_provisioned(survey, host, run.proposal.plan)):
        raise FleetError(Problem(host, *fault) for fault in faults)
