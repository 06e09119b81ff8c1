"""The `weights` role downloads model weights to the hosts and verifies them, while the old replicas still serve."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.host import weights as host_weights
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.plan.weights import choice_of
from gaudi_fleet.roles.step import on_each_host
from gaudi_fleet.run.staging import check_host_storage, errors_about, job_name
from gaudi_fleet.run.state import Run


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    yield from dict.fromkeys(f"fetch {target.release.model}" for target in proposal.weights.get(host, ()))


@on_each_host("Fetch and check weights", lambda proposal: proposal.weights, _describe)
def fetch_weights(run: Run, host: str) -> None:
    check_host_storage(run, host)
    timeout = run.fleet.timers.stage_timeout
    for target in run.proposal.weights[host]:
        model, folder, choice = target.release.model, str(target.release.weights), choice_of(target.service)
        name = job_name("weights", f"{folder} {choice}")
        # On a shared store the first host downloads and the rest find it done, even where file locks do not reach.
        mutex = run.mutexes[folder if run.fleet.weights.shared else host]
        with mutex, run.downloads, errors_about(model), run.display.staging(host, model) as watch:
            run.hosts[host].job(name, watch, host_weights.stage, target.release, run.secrets.hub, timeout, choice)
