"""Chooses apt's sources for the deploy steps that install packages and drivers, and checks a host again afterwards.

Those steps are `provision` and `driver`.
"""

from __future__ import annotations

from gaudi_fleet.agent.host import apt
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.preflight import check_provisioned
from gaudi_fleet.run.state import Run


def apt_access(run: Run, release: str | None) -> apt.Access:
    """Tell apt where to fetch from: Intel's repository for this release, or with None only the host's own sources."""
    wanted, timeout = run.fleet.provision, run.fleet.timers.stage_timeout
    if release is None:
        return apt.Access(timeout)
    source = apt.IntelRepository(wanted.repository, wanted.repository_key, release)
    return apt.Access(timeout, source, run.fleet.downloads.proxy, run.secrets.ca)


def read_again(run: Run, host: str, check: bool = True) -> None:
    """Survey a provisioned host and repeat its checks, because the plan only assumed what it would become."""
    run.update_survey(host, run.hosts.survey(host))
    if not check or host not in run.topology.gaudi:
        return
    if problems := check_provisioned(run.fleet, run.observed, host, run.proposal.plan):
        raise FleetError(problems)
