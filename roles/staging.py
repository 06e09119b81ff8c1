"""All that can be done, and can fail, while the old replicas still serve."""

from __future__ import annotations

import base64
import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gaudi_fleet.agent import images, releases, units
from gaudi_fleet.agent import weights as host_weights
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.checks import image as image_check
from gaudi_fleet.remote import zipapp
from gaudi_fleet.render.launch import launch_script
from gaudi_fleet.roles.role import on_each_host
from gaudi_fleet.roles.run import Run


@on_each_host("Check hosts", lambda run: run.proposal.workers | run.proposal.plan.failed_hosts)
def preflight(run: Run, host: str) -> None:
    """The checks themselves are part of the plan, which has listed what they found."""
    if host in run.proposal.plan.failed_hosts:
        raise FleetError(problem for problem in run.proposal.plan.problems if problem.where == host)
    put_agent(run, host)


@on_each_host("Pull and check images", lambda run: run.proposal.images)
def image(run: Run, host: str) -> None:
    targets, watch, problems = run.proposal.images[host], partial(run.display.job, host), []
    change = run.proposal.setup.drivers.get(host)
    driver = change.release if change else run.observed.surveys[host].cards.driver
    for ref in dict.fromkeys(target.release.image for target in targets):
        with run.downloads:
            contents = run.hosts[host].job(
                _job("image", ref), watch, images.stage, ref, run.secrets.login, run.fleet.timers.stage_timeout
            )
        for target in (target for target in targets if target.release.image == ref):
            faults = image_check.check(target, contents, driver)
            problems += [Problem(host, *fault) for fault in faults]
    if problems:
        raise FleetError(problems)


@on_each_host("Fetch and check weights", lambda run: run.proposal.weights)
def weights(run: Run, host: str) -> None:
    for target in run.proposal.weights[host]:
        name, watch = _job("weights", str(target.release.weights)), partial(run.display.job, host)
        # On a shared store the first host downloads and the rest find it done, even where file locks do not reach.
        turn = run.turns[name if run.fleet.weights.shared else host]
        with turn, run.downloads, _about(target.release.model):
            run.hosts[host].job(
                name, watch, host_weights.stage, target.release, run.secrets.hub, run.fleet.timers.stage_timeout
            )


@on_each_host("Write releases and try their fixes", lambda run: run.proposal.releases)
def release(run: Run, host: str) -> None:
    for target in run.proposal.releases[host]:
        launch, watch = target.service.launch, partial(run.display.job, host)
        cookbook = {path: base64.b64encode(content).decode() for path, content in launch.files.items()}
        script = launch_script(launch, target.release.image)
        with _about(target.service.name):
            run.hosts[host].job(f"release-{target.release.id}", watch, releases.stage, target.release, script, cookbook)


@on_each_host("Update the agent, units and settings", lambda run: run.proposal.units)
def replica(run: Run, host: str) -> None:
    chores = run.proposal.units[host]
    run.hosts[host].call(units.converge, zipapp.build().name, chores.files, chores.records)


def put_agent(run: Run, host: str) -> None:
    agent = zipapp.build()
    if run.observed.surveys[host].agent != agent.name:
        run.hosts[host].call(units.put_agent, run.fleet.name, agent.name, agent.base64)


@contextlib.contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        raise FleetError(replace(each, what=f"{subject}: {each.what}") for each in error.problems) from error


def _job(kind: str, subject: str) -> str:
    """Named for its work, so that a later run finds it still going and follows it."""
    return f"{kind}-{hashlib.sha256(subject.encode()).hexdigest()[:12]}"
