"""Checks a host's disk space and finds the size of a model's weights, before a deploy downloads anything there.

The steps that fetch images and weights also get the names of their jobs (background tasks on the host) from here.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import replace

from gaudi_fleet.agent.host import weights as host_weights
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.checks.check import HostFacts
from gaudi_fleet.plan.model import Target
from gaudi_fleet.plan.preflight import check_storage
from gaudi_fleet.plan.weights import choice_of, must_fetch
from gaudi_fleet.run.state import Run


def check_host_storage(run: Run, host: str) -> None:
    """Check the host's store and free disk space again, now that its images have been pulled."""
    survey, plan = run.hosts.survey(host), run.proposal.plan
    # A store that has lost its mount looks like damage, whose repair is a download that the plan has no step for.
    wanted = (*run.proposal.weights.get(host, ()), *plan.targets.get(host, ()))
    staged = {each.release.id: each for each in wanted}.values()
    targets = [with_size(run, host, each) if must_fetch(survey, each) else each for each in staged]
    facts = HostFacts(host, run.fleet, run.observed.with_survey(host, survey), targets, plan.steps_on(host))
    if problems := check_storage(facts):
        raise FleetError(problems)


def with_size(run: Run, host: str, target: Target) -> Target:
    """Ask the hub for the size of the weights if the plan did not need to, as for a revision that is a commit."""
    if target.weights_size:
        return target
    release, timeout, choice = target.release, run.fleet.timers.ssh_timeout / 2, choice_of(target.service)
    with errors_about(release.model):
        found = run.hosts[host].call(
            host_weights.resolve, run.secrets.hub, release.model, str(release.commit), timeout, choice
        )
    return replace(target, weights_size=found.size)


@contextlib.contextmanager
def errors_about(subject: str) -> Iterator[None]:
    """Put the name of a model or service in front of each problem that the block raises."""
    try:
        yield
    except FleetError as error:
        raise FleetError(replace(each, what=f"{subject}: {each.what}") for each in error.problems) from error


def job_name(kind: str, subject: str) -> str:
    """Name a job after its work, so that a later run which needs the same work joins it instead of repeating it."""
    return f"{kind}-{hashlib.sha256(subject.encode()).hexdigest()[:12]}"
