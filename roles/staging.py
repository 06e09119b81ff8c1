"""All that can be done, and can fail, while the old replicas still serve."""

from __future__ import annotations

import base64
import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gaudi_fleet.agent.host import images, install, systemd
from gaudi_fleet.agent.host import weights as host_weights
from gaudi_fleet.agent.jobs.release import stage
from gaudi_fleet.agent.model.image import Contents
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.checks import check_storage
from gaudi_fleet.plan.checks import image as image_check
from gaudi_fleet.plan.model import Target
from gaudi_fleet.plan.weights import choice_of, must_fetch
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
    targets, problems = run.proposal.images[host], []
    change = run.proposal.setup.drivers.get(host)
    driver = change.release if change else run.observed.surveys[host].cards.driver
    for ref in dict.fromkeys(target.release.image for target in targets):
        with run.downloads:
            contents = _stage_image(run, host, ref)
            if not contents.is_complete:  # We followed a job that an earlier version began, which reads less.
                contents = _stage_image(run, host, ref)
        for target in (target for target in targets if target.release.image == ref):
            faults = image_check.check(target, contents, driver)
            problems += [Problem(host, *fault) for fault in faults]
    if problems:
        raise FleetError(problems)
    if host not in run.proposal.weights:  # Otherwise the next role makes this check.
        _check_storage(run, host)


@on_each_host("Fetch and check weights", lambda run: run.proposal.weights)
def weights(run: Run, host: str) -> None:
    _check_storage(run, host)
    watch, timeout = partial(run.display.job, host), run.fleet.timers.stage_timeout
    for target in run.proposal.weights[host]:
        folder, choice = str(target.release.weights), choice_of(target.service)
        name = _job("weights", f"{folder} {choice}")
        # On a shared store the first host downloads and the rest find it done, even where file locks do not reach.
        turn = run.turns[folder if run.fleet.weights.shared else host]
        with turn, run.downloads, _about(target.release.model):
            run.hosts[host].job(name, watch, host_weights.stage, target.release, run.secrets.hub, timeout, choice)


@on_each_host("Write releases and try their fixes", lambda run: run.proposal.releases)
def release(run: Run, host: str) -> None:
    for target in run.proposal.releases[host]:
        launch, watch = target.service.launch, partial(run.display.job, host)
        cookbook = {path: base64.b64encode(content).decode() for path, content in launch.files.items()}
        script = launch_script(launch, target.release.image)
        with _about(target.service.name):
            run.hosts[host].job(f"release-{target.release.id}", watch, stage, target.release, script, cookbook)


@on_each_host("Update the agent, units and settings", lambda run: run.proposal.units)
def replica(run: Run, host: str) -> None:
    chores = run.proposal.units[host]
    run.hosts[host].call(systemd.converge, zipapp.build().name, chores.files, chores.records)


def put_agent(run: Run, host: str) -> None:
    agent = zipapp.build()
    if run.observed.surveys[host].agent != agent.name:
        run.hosts[host].call(install.put_agent, run.fleet.name, agent.name, agent.base64)


def _stage_image(run: Run, host: str, ref: str) -> Contents:
    watch, timeout = partial(run.display.job, host), run.fleet.timers.stage_timeout
    return run.hosts[host].job(_job("image", ref), watch, images.stage, ref, run.secrets.login, timeout)


def _check_storage(run: Run, host: str) -> None:
    """Judge the host's disks again, now that its images have taken their room."""
    survey, plan = run.hosts.survey(host), run.proposal.plan
    targets = [_with_size(run, host, each) if must_fetch(survey, each) else each for each in plan.targets[host]]
    if faults := check_storage(run.fleet, survey, targets, plan.steps_on(host)):
        raise FleetError(Problem(host, *fault) for fault in faults)


def _with_size(run: Run, host: str, target: Target) -> Target:
    """Ask the hub for the size of the weights if the plan did not need to, as for a revision that is a commit."""
    if target.weights_size:
        return target
    release, timeout, choice = target.release, run.fleet.timers.ssh_timeout / 2, choice_of(target.service)
    with _about(release.model):
        found = run.hosts[host].slow_call(
            host_weights.resolve, run.secrets.hub, release.model, str(release.commit), timeout, choice
        )
    return replace(target, weights_size=found.size)


@contextlib.contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        raise FleetError(replace(each, what=f"{subject}: {each.what}") for each in error.problems) from error


def _job(kind: str, subject: str) -> str:
    """Named for its work, so that a later run finds it still going and follows it."""
    return f"{kind}-{hashlib.sha256(subject.encode()).hexdigest()[:12]}"
