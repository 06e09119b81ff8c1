"""What the steps that install packages and drivers have in common."""

from __future__ import annotations

from gaudi_fleet.agent.host import apt
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.preflight import check_provisioned
from gaudi_fleet.run.state import Run


def access(run: Run, release: str | None) -> apt.Access:
    wanted, timeout = run.fleet.provision, run.fleet.timers.stage_timeout
    if release is None:
        return apt.Access(timeout)
    source = apt.Source(wanted.repository, wanted.repository_key, release)
    return apt.Access(timeout, source, run.fleet.downloads.proxy, run.secrets.ca)


def read_again(run: Run, host: str, check: bool = True) -> None:
    """The plan took this host for what it should have become."""
    survey = run.hosts.survey(host)
    run.update_survey(host, survey)
    if (
        check
        and host in run.topology.gaudi
        and (problems := check_provisioned(run.fleet, run.observed, host, run.proposal.plan))
    ):
        raise FleetError(problems)
