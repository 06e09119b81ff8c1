"""Finds the files on hosts that differ from what a deploy would write.

That includes launch scripts that were edited by hand, although a deploy does not rewrite those.
"""

from __future__ import annotations

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.file import File
from gaudi_fleet.agent.queries import file_drift as on_host
from gaudi_fleet.plan.host_files import differs
from gaudi_fleet.plan.proposal import servers_of
from gaudi_fleet.render import haproxy
from gaudi_fleet.render.launch import launch_script
from gaudi_fleet.report.file_drift import FileDrift, compare, world_readable
from gaudi_fleet.run.state import Run


def find(run: Run) -> tuple[FileDrift, ...]:
    wanted = {host: _files_to_rewrite(run, host) for host in run.observed.surveys}
    texts, errors = run.hosts.each(
        wanted, lambda host: run.hosts[host].call(on_host.read, world_readable(wanted[host]))
    )
    run.fail(problem for error in errors.values() for problem in error.problems)
    launches = {
        str(paths.RELEASES / target.release.id / "launch.sh"): launch_script(
            target.service.launch, target.release.image
        )
        for service in run.proposal.plan.services
        if (target := service.target)
    }
    return compare(wanted, texts, launches)


def _files_to_rewrite(run: Run, host: str) -> list[File]:
    """List the files that exist on the host and that a deploy would replace with other content."""
    proposal, survey = run.proposal, run.observed.surveys[host]
    changes = (proposal.units.get(host), proposal.settings.get(host), proposal.firewalls.get(host))
    files = [file for change in changes if change for file in change.files]
    if host in proposal.balancers:
        servers = servers_of(run.fleet, run.observed, proposal.plan)
        files += haproxy.configuration(run.fleet, servers, run.secrets.credentials).files
    return [file for file in files if file.path in survey.files and differs(file, survey)]
