"""Defines the types of a preflight check on a host: the facts it reads, the faults it reports, and when it runs."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gaudi_fleet.agent.model.doctor import Examination, TcpAddress
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.model import ReplicaStep, Target
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.targets import pinned_driver
from gaudi_fleet.spec.model import Fleet


class Group(enum.Enum):
    """The inventory group on whose hosts a check runs."""

    GAUDI = enum.auto()
    BALANCER = enum.auto()


class When(enum.Enum):
    """When a deploy runs a check, which decides what its fault stops. `doctor` runs every check."""

    # The host is left as it is, and its new replicas are placed elsewhere. A balancer is not reconfigured.
    BEFORE_PLAN = enum.auto()
    # The host gets no new replica or release. What it already runs can still be restarted, rolled back and removed.
    BEFORE_NEW_ENGINE = enum.auto()
    # The host cannot take what the plan has for it, so its steps are dropped.
    BEFORE_STAGING = enum.auto()
    # The check would slow a deploy down, or its fault is no reason to stop one.
    DOCTOR_ONLY = enum.auto()


@dataclass(frozen=True)
class HostFacts:
    """All that a check may read about one reachable host."""

    host: str
    fleet: Fleet
    observed: Observed

    # A deploy fills these in once it has a plan. They are empty before that, and in `doctor`.
    staged: Sequence[Target] = ()  # the targets that the plan stages on this host
    steps: Sequence[ReplicaStep] = ()  # the plan's steps on this host

    # Only `doctor` fills these in.
    candidates: Sequence[Target] = ()  # the targets of all services that may run on this host
    examination: Examination = field(default_factory=Examination)  # the slower readings of a Gaudi host
    connect_errors: Mapping[TcpAddress, str | None] = field(default_factory=dict)  # what a balancer could not reach

    @property
    def survey(self) -> Survey:
        return self.observed.surveys[self.host]

    @property
    def driver_is_pinned(self) -> bool:
        return pinned_driver(self.fleet, self.observed.topology, self.host) is not None

    @property
    def new_engines(self) -> list[Target]:
        """The targets of which this host gets a new replica or a new release. A restart or a rollback is neither."""
        services = {step.service for step in self.steps if step.new and step.kind is not StepKind.RESUME}
        return [target for target in self.staged if target.service.name in services and not target.rollback]


@dataclass(frozen=True)
class Fault:
    """Something that is wrong with a host, and what the operator should do about it."""

    what: str
    next_step: str
    warning: bool = False  # True if nothing is broken yet; a deploy prints it as a note and goes on

    def at(self, where: str) -> Problem:
        return Problem(where, self.what, self.next_step)


@dataclass(frozen=True)
class Check:
    """One entry of the list of checks. Two entries share a name where `doctor` looks further than a deploy does."""

    name: str  # the `check` of `doctor --json`, and a row of the table in docs/operations.md
    on: Group
    when: When
    run: Callable[[HostFacts], Iterable[Fault]]
