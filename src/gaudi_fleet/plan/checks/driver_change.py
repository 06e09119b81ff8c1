"""A change of driver that an earlier run began must end first."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.survey import Survey


def check(survey: Survey) -> Iterator[tuple[str, str]]:
    for job in survey.jobs:
        if job.name == paths.DRIVER_JOB:
            yield f"it is changing its driver ({job.phase}), and will reboot by itself", "deploy again when it is back"
