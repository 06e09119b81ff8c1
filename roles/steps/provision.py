"""Giving hosts what they lack, while their replicas go on serving."""

from __future__ import annotations

from functools import partial

from gaudi_fleet.agent.host.provision import configure, install, reserve_hugepages
from gaudi_fleet.agent.jobs import driver
from gaudi_fleet.plan.host_settings import shortfall
from gaudi_fleet.roles.adapter import on_each_host
from gaudi_fleet.run.agent import put_agent
from gaudi_fleet.run.provision import access, read_again
from gaudi_fleet.run.state import Run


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
