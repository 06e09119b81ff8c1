"""Docker must run, and know the `habana` runtime."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.survey import Survey


def check(survey: Survey) -> Iterator[tuple[str, str]]:
    if survey.docker.error:
        yield f"Docker does not answer: {survey.docker.error}", "install and start it"
    elif "habana" not in survey.docker.runtimes:
        yield (
            "the running Docker has no `habana` runtime",
            "install habanalabs-container-runtime, add it to /etc/docker/daemon.json and reload Docker",
        )
