"""Nobody else may listen on our ports. New replicas need no check: they take ports that are free."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.paths import engine_port
from gaudi_fleet.spec.model import Fleet


def check_replicas(survey: Survey) -> Iterator[tuple[str, str]]:
    for status in survey.replicas:
        port = engine_port(status.replica.slot)
        if status.phase in (Phase.STOPPED, Phase.WAITING) and port in survey.listening:
            yield (
                f"another program listens on port {port}, which is {status.replica.name}'s",
                f"see `ss -ltnp sport = {port}`",
            )


def check_balancer(survey: Survey, fleet: Fleet) -> Iterator[tuple[str, str]]:
    if survey.balancer is None or survey.balancer.version is None:
        yield "HAProxy is not installed", "a deploy that includes this host installs it"
        return
    for service in fleet.services.values():
        if service.port in survey.listening and service.port not in survey.balancer.ports:
            yield f"another program listens on port {service.port}", f"stop it, or give {service.name} another `port`"
