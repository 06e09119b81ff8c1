"""The `image` role: pulls images by digest and checks the versions inside, while the old replicas serve."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.host import images
from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.checks import image as image_check
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.plan.targets import pinned_driver
from gaudi_fleet.roles.step import on_each_host
from gaudi_fleet.run.staging import check_host_storage, job_name
from gaudi_fleet.run.state import Run


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    yield from (f"stand by for {service.name}" for service in proposal.plan.services if host in service.standby)
    yield from dict.fromkeys(f"pull {target.assignment.label}" for target in proposal.images.get(host, ()))


@on_each_host("Pull and check images", lambda proposal: proposal.images, _describe)
def pull_images(run: Run, host: str) -> None:
    """Pull each image that the host lacks, and check its versions against the recipe and the host's future driver."""
    targets, problems = run.proposal.images[host], []
    change = run.proposal.setup.drivers.get(host)
    driver = change.release if change else run.observed.surveys[host].cards.driver
    pinned = pinned_driver(run.fleet, run.topology, host) is not None
    for ref, label in {target.release.image: target.assignment.label for target in targets}.items():
        users = [target for target in targets if target.release.image == ref]
        with run.downloads:
            contents = _stage_image(run, host, ref, label)
            if any(image_check.must_be_read(each, {ref: contents}) for each in users):
                # The result came from a running job of an older agent, which reads less of the image, so ask again.
                contents = _stage_image(run, host, ref, label)
        for target in users:
            faults = image_check.target_faults(target, contents, driver, pinned)
            problems += [fault.at(host) for fault in faults]
    if problems:
        raise FleetError(problems)
    if host not in run.proposal.weights:  # Otherwise the `weights` role makes this check.
        check_host_storage(run, host)


def _stage_image(run: Run, host: str, ref: str, label: str) -> ImageVersions:
    timeout = run.fleet.timers.stage_timeout
    with run.display.staging(host, f"image {label}") as watch:
        return run.hosts[host].job(job_name("image", ref), watch, images.stage, ref, run.secrets.login, timeout)
