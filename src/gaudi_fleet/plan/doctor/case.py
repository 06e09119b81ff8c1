"""What a check is given, and what it yields."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gaudi_fleet.agent.model.doctor import Endpoint, Examination
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.plan.model import Target
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.spec.model import Fleet


@dataclass(frozen=True)
class HostFacts:
    """One host that answers."""

    host: str
    fleet: Fleet
    observed: Observed
    targets: tuple[Target, ...] = ()  # of the services that may run on it
    examination: Examination = field(default_factory=Examination)  # of a Gaudi host
    knocks: Mapping[Endpoint, str] = field(default_factory=dict)  # by a balancer

    @property
    def survey(self) -> Survey:
        return self.observed.surveys[self.host]


class Fault(NamedTuple):
    what: str
    remedy: str
    warning: bool = False  # nothing is broken yet
