"""Docker must run as a system service, and know the `habana` runtime."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.survey import RUNTIME_PACKAGE, Survey


def check(survey: Survey) -> Iterator[tuple[str, str]]:
    machine = survey.machine
    if machine.docker_is_snap or survey.docker.root.startswith("/var/snap/"):
        yield (
            "its Docker is the snap, which has no docker.service and does not read /etc/docker/daemon.json",
            "run `snap remove docker`, which deletes its images and containers; a deploy then installs docker.io",
        )
    elif machine.daemon_json_error and "habana" not in survey.docker.runtimes:
        yield machine.daemon_json_error, "mend it by hand, and deploy again"
    elif survey.docker.error:
        next_step = "a deploy installs and starts it" if machine.docker_stopped else "read `journalctl -u docker`"
        yield f"Docker does not answer: {survey.docker.error}", next_step
    elif "habana" not in survey.docker.runtimes:
        yield "the running Docker has no `habana` runtime", "a deploy adds it to daemon.json, with no restart"
    elif RUNTIME_PACKAGE in machine.missing:
        yield f"{RUNTIME_PACKAGE} is not installed", "a deploy installs it, at the loaded driver's release"
