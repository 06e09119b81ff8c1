"""The `provision` role: installs the packages and settings that a host lacks, while its replicas keep serving."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.host.provision import configure, install, reserve_hugepages
from gaudi_fleet.agent.jobs import driver
from gaudi_fleet.agent.paths import LOGROTATE, NEEDRESTART
from gaudi_fleet.plan.host_settings import shortfall
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.roles.step import on_each_host
from gaudi_fleet.run.agent import put_agent
from gaudi_fleet.run.provision import apt_access, read_again
from gaudi_fleet.run.state import Run

SETTINGS = {str(LOGROTATE): "set up log rotation", str(NEEDRESTART): "stop needrestart from restarting our units"}


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    if needs := proposal.setup.needs.get(host):
        if needs.packages:
            yield f"install {', '.join(needs.packages)}"
        if needs.docker:
            yield "have Docker run with the habana runtime"
    if settings := proposal.settings.get(host):
        yield from (SETTINGS[file.path] for file in settings.files if file.path in SETTINGS)
        if settings.hugepages is not None:
            yield f"keep at least {settings.hugepages} hugepages" if settings.hugepages else "drop the hugepages floor"


@on_each_host("Provision hosts", lambda proposal: proposal.provisioned, _describe)
def provision_host(run: Run, host: str) -> None:
    """Install packages and settings, and download a new driver, which the `driver` role installs later."""
    setup, link = run.proposal.setup, run.hosts[host]
    needs, change, settings = setup.needs.get(host), setup.drivers.get(host), run.proposal.settings.get(host)
    if needs or change or (settings and settings.hugepages):
        put_agent(run, host)
    if needs:
        with run.downloads, run.display.staging(host, "packages") as watch:
            link.job("packages", watch, install, needs.packages, needs.docker, apt_access(run, needs.release))
        read_again(run, host, check=not change)
    if settings:
        link.call(configure, settings.files, settings.hugepages)
        with run.display.staging(host, "memory") as watch:
            if (floor := settings.hugepages) and (count := link.job("hugepages", watch, reserve_hugepages)) < floor:
                run.warn(shortfall(host, count, floor))
    if change:
        with run.downloads, run.display.staging(host, f"driver {change.release}") as watch:
            link.job("driver-download", watch, driver.download, change.packages, apt_access(run, change.release))
