"""A plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gaudi_fleet.agent.model.replica import Assignment, Release, Replica
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.observed import Observed, ReplicaKey
from gaudi_fleet.spec.model import Service


@dataclass(frozen=True)
class Consent:
    """What the operator said for this run alone."""

    remove: frozenset[str] = frozenset()  # services that may go
    insist: frozenset[str] = frozenset()  # services that may get a release that was rolled back
    forget: frozenset[str] = frozenset()  # hosts that have left the inventory
    reboot: frozenset[str] = frozenset()  # hosts and groups that may reboot, for a new driver


@dataclass(frozen=True)
class Target:
    """What a service's replicas should run, and where they may."""

    service: Service
    release: Release
    assignment: Assignment  # without its modules
    hosts: tuple[str, ...]
    weights_size: int = 0
    rollback: bool = False


@dataclass(frozen=True)
class ReplicaStep:
    kind: StepKind
    host: str
    old: Replica | None
    new: Replica | None
    after: frozenset[str] = frozenset()  # names of steps that must have succeeded
    repair: bool = False  # the replica is out already

    @property
    def replica(self) -> Replica:
        """The one that names the step."""
        replica = self.old or self.new
        assert replica is not None
        return replica

    @property
    def key(self) -> ReplicaKey:
        return ReplicaKey(self.host, self.replica.name)

    @property
    def name(self) -> str:
        return f"{self.host} {self.replica.name}"

    @property
    def service(self) -> str:
        return self.replica.service


@dataclass(frozen=True)
class Budget:
    wanted: int
    max_unavailable: int
    allow_downtime: bool

    def floor(self, replicas: int) -> int:
        """How many must go on serving, of so many that are not held."""
        return max(min(self.wanted, replicas) - self.max_unavailable, 0 if self.allow_downtime else 1)


@dataclass(frozen=True)
class ServicePlan:
    name: str
    target: Target | None  # None for a service that is being removed
    budget: Budget
    steps: tuple[ReplicaStep, ...]
    replicas: int  # before the run
    labels: tuple[str, ...] = ()  # of the images that are replaced
    changes: tuple[tuple[str, str], ...] = ()  # a topic and a line each
    notes: tuple[str, ...] = ()
    lowest: int = 0  # serving, during the run
    estimate: float | None = None  # seconds


@dataclass(frozen=True)
class Plan:
    services: tuple[ServicePlan, ...]
    records: Mapping[str, tuple[Replica, ...]] = field(default_factory=dict)  # by host: new settings, no restart
    failed_hosts: frozenset[str] = frozenset()  # left as they are
    problems: tuple[Problem, ...] = ()  # the rest goes on, and the exit status is 1
    notes: tuple[str, ...] = ()

    @cached_property
    def steps(self) -> tuple[ReplicaStep, ...]:
        return tuple(step for service in self.services for step in service.steps)

    def retires(self, step: ReplicaStep) -> bool:
        """Whether the step starts a replica on new ports, so that another can go."""
        return step.kind is StepKind.SURGE or (
            step.kind is StepKind.ADD and any(step.name in each.after for each in self.steps)
        )

    def usable_hosts(self, observed: Observed) -> list[str]:
        """Return the Gaudi hosts that this run may change and that have passed their checks."""
        return [host for host in observed.changeable if host not in self.failed_hosts]

    def steps_on(self, host: str) -> Sequence[ReplicaStep]:
        return self._steps_by_host.get(host, ())

    @cached_property
    def _steps_by_host(self) -> Mapping[str, Sequence[ReplicaStep]]:
        found: dict[str, list[ReplicaStep]] = {}
        for step in self.steps:
            found.setdefault(step.host, []).append(step)
        return found

    @cached_property
    def stepping_hosts(self) -> frozenset[str]:
        return frozenset(self._steps_by_host)

    @cached_property
    def targets(self) -> Mapping[str, tuple[Target, ...]]:
        """By host: what must be staged there."""
        found: dict[str, dict[str, Target]] = {}
        for service in self.services:
            for step in service.steps:
                if service.target and step.new:
                    found.setdefault(step.host, {})[service.name] = service.target
        return {host: tuple(targets.values()) for host, targets in found.items()}
