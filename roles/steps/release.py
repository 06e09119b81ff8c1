"""The `release` role: writes each engine's launch script and files to its hosts, and tests that its patches apply.

A release is everything that one vLLM engine runs. Its fixes (patches to vLLM) are tried in a throwaway container.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator

from gaudi_fleet.agent.jobs.release import ExternalFiles, stage
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.render.launch import cookbook_of, launch_script
from gaudi_fleet.roles.step import on_each_host
from gaudi_fleet.run.staging import errors_about
from gaudi_fleet.run.state import Run


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    """Describe the releases that are rewritten because they are damaged. The others appear under their service."""
    started = {target.release.id for target in proposal.plan.targets.get(host, ())}
    for target in proposal.releases.get(host, ()):
        if target.release.id not in started:
            yield f"mend the release of {target.service.name}, with no restart"


@on_each_host("Write releases and try their fixes", lambda proposal: proposal.releases, _describe)
def write_releases(run: Run, host: str) -> None:
    for target in run.proposal.releases[host]:
        launch = target.service.launch
        files = {path: base64.b64encode(content).decode() for path, content in cookbook_of(launch).items()}
        script = launch_script(launch, target.release.image)
        provided = ExternalFiles(launch.prepared, launch.port_files)
        with errors_about(target.service.name), run.display.staging(host, target.service.name) as watch:
            run.hosts[host].job(f"release-{target.release.id}", watch, stage, target.release, script, files, provided)
