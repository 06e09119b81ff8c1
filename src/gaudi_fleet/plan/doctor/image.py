"""The image of each service that may run here, against the driver and the recipe."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks import image
from gaudi_fleet.plan.doctor.case import Fault, HostFacts


def check(case: HostFacts) -> Iterator[Fault]:
    """An image is the same everywhere, so whichever host has read it speaks for all."""
    records = [found for survey in case.observed.surveys.values() for found in survey.images.values()]
    known = {found.ref: found for found in sorted(records, key=lambda found: found.is_complete)}  # complete ones win
    driver = image.release_of(case.survey.cards.driver)
    for target in case.targets:
        service = target.service
        verified = image.release_of(service.verified.gaudi_sw)
        if contents := known.get(service.image.ref):
            yield from (Fault(*fault) for fault in image.check(target, contents, case.survey.cards.driver))
            if not contents.is_complete:
                yield Fault(
                    f"{service.name}: an earlier gaudi-fleet read the image {service.image.label}, "
                    "and did not check its version of transformers",
                    f"run `gaudi-fleet image inspect {service.image.ref} --host {case.host}`, and then this again",
                    warning=True,
                )
        elif driver and verified not in (None, driver) and not service.image.allow_gaudi_sw:
            yield Fault(
                f"{service.name}: this host's driver is {driver}, but the recipe is for {verified}, "
                f"so the image {service.image.label} cannot suit both",
                f"install the driver {verified}, or accept the image's release with `allow_gaudi_sw`",
            )
