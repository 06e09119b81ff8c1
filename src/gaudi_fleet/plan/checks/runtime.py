"""Docker must run, and know the `habana` runtime."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.survey import Survey
from gaudi_fleet.plan.drivers import RUNTIME


def check(survey: Survey) -> Iterator[tuple[str, str]]:
    machine = survey.machine
    if machine.daemon_json_error and "habana" not in survey.docker.runtimes:
        yield machine.daemon_json_error, "mend it by hand, and deploy again"
    elif survey.docker.error:
        next_step = "a deploy installs and starts it" if machine.docker_stopped else "read `journalctl -u docker`"
        yield f"Docker does not answer: {survey.docker.error}", next_step
    elif "habana" not in survey.docker.runtimes:
        yield "the running Docker has no `habana` runtime", "a deploy adds it to daemon.json, with no restart"
    elif RUNTIME in machine.missing:
        yield f"{RUNTIME} is not installed", "a deploy installs it, at the loaded driver's release"
