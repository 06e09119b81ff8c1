"""Defines the types of a deploy's plan: what each service should run, and the steps that take its replicas there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

from gaudi_fleet.agent.model.replica import Assignment, CanaryMark, Release, Replica
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.observed import Observed, ObservedReplica, ReplicaKey
from gaudi_fleet.spec.model import Service


@dataclass(frozen=True)
class Consent:
    """The risky actions that the operator has allowed for this run, with `--data remove=...` and the like."""

    remove: frozenset[str] = frozenset()  # services that may be removed
    insist: frozenset[str] = frozenset()  # services that may get a release that was rolled back
    forget: frozenset[str] = frozenset()  # hosts that have left the inventory, whose replicas may be forgotten
    reboot: frozenset[str] = frozenset()  # hosts and groups that may reboot, for a new driver
    accept_drift: frozenset[str] = frozenset()  # services whose logprobs may differ from their reference
    expose: frozenset[str] = frozenset()  # services that may lose their last key, their TLS or their firewall

    @classmethod
    def parse(cls, data: Iterable[str]) -> Consent:
        """Read arguments such as `remove=a,b` as they were typed. pyinfra's own parsing makes 1.10 a number."""
        pairs = [entry.partition("=")[::2] for entry in data]

        def named_by(action: str) -> frozenset[str]:
            return frozenset(name for key, names in pairs if key == action for name in names.split(","))

        return cls(**{each.name: named_by(each.name.replace("_", "-")) for each in fields(cls)})


@dataclass(frozen=True)
class Target:
    """The release that a service's replicas should run, and the hosts on which they may run it."""

    service: Service
    release: Release
    assignment: Assignment  # its `modules` are empty, since each replica gets its own cards
    hosts: tuple[str, ...]
    weights_size: int = 0  # in bytes; 0 if unknown
    rollback: bool = False

    def is_met_by(self, existing: ObservedReplica) -> bool:
        """Whether a replica has this release and its service's present name. A rollback is only about the release."""
        return existing.replica.current.release == self.release.id and (self.rollback or not existing.is_inherited)


@dataclass(frozen=True)
class ReplicaStep:
    """One action of a rollout, which adds, replaces, restarts or removes one replica on one host."""

    kind: StepKind
    host: str
    old: Replica | None
    new: Replica | None
    after: frozenset[str] = frozenset()  # the names of the steps that must succeed first
    repair: bool = False  # True if the replica is not serving, so that the step costs no capacity
    with_driver: bool = False  # True for a swap that is made during the reboot for a new driver, before the rollout

    @property
    def replica(self) -> Replica:
        """The replica that the step is named after: the old one, or the new one if there is no old one."""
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
        """The service in the record of the replica that it starts, or else of the one that it removes."""
        return (self.new or self.replica).service

    @property
    def renames(self) -> bool:
        """Whether the step is a swap that gives the replica a new name, because its service was renamed."""
        return self.kind is StepKind.SWAP and self.new is not None and self.new.name != self.replica.name


@dataclass(frozen=True)
class Budget:
    """How many of a service's replicas a rollout may take out of service at once."""

    wanted: int
    max_unavailable: int
    allow_downtime: bool

    def floor(self, replicas: int) -> int:
        """Return how many replicas must go on serving, given the number that exist and are not held."""
        return max(min(self.wanted, replicas) - self.max_unavailable, 0 if self.allow_downtime else 1)


@dataclass(frozen=True)
class Trial:
    """New probe or timer settings, which a service's running replicas get only after passing a trial run of them."""

    records: Mapping[ReplicaKey, Replica]  # each replica's record with the new settings

    @property
    def hosts(self) -> set[str]:
        return {key.host for key in self.records}


@dataclass(frozen=True)
class Bake:
    """The time for which a canary serves beside the old replicas, and is compared with them."""

    service: str
    canary: ReplicaKey
    seconds: float
    pauses: bool  # True if a person promotes the canary, even when it is no worse

    @property
    def name(self) -> str:
        """Steps that wait for the canary's promotion have this in their `after`."""
        return f"the bake of {self.service}"


@dataclass(frozen=True)
class CanaryPlan:
    """The canary of a service that has `canary`, for as long as its release has not been promoted."""

    key: ReplicaKey
    mark: CanaryMark  # the canary's mark before any bake
    after: frozenset[str]  # the name of the step that starts it, unless it serves already
    bake: Bake | None  # None if it is paused, or if this run may not change its host
    left_out: tuple[ReplicaStep, ...]  # the steps that wait for a later run


@dataclass(frozen=True)
class ServicePlan:
    """One service's steps, and what the plan tells the operator about them."""

    name: str
    target: Target | None  # None for a service that is being removed or restarted
    budget: Budget
    steps: tuple[ReplicaStep, ...]
    replicas: int  # how many exist before the run
    labels: tuple[str, ...] = ()  # the labels of the images that are replaced
    changes: tuple[tuple[str, str], ...] = ()  # how the release differs, as pairs of a topic and a description
    notes: tuple[str, ...] = ()
    lowest: int = 0  # the fewest replicas that will be serving during the run
    estimate: float | None = None  # the rollout's duration in seconds; None if no earlier start was timed
    access: tuple[tuple[str, str], ...] = ()  # how its keys and other protection change, in pairs like `changes`
    reboots: int = 0  # how many of its replicas drain for a change of driver
    trial: Trial | None = None  # it must succeed before any of the steps begins
    standby: tuple[str, ...] = ()  # the hosts that get no replica, but on which the target is to be staged
    canary: CanaryPlan | None = None

    @property
    def whole_rollout(self) -> tuple[ReplicaStep, ...]:
        """The service's steps, plus those that a canary pause leaves for later. This run stages all of them."""
        return (*self.steps, *(self.canary.left_out if self.canary else ()))

    @property
    def driver_hosts(self) -> tuple[str, ...]:
        """The hosts on which it gets its release together with a new driver."""
        return tuple(dict.fromkeys(step.host for step in self.steps if step.with_driver))

    @property
    def restarts(self) -> bool:
        """Whether its steps are those of `gaudi-fleet restart`."""
        return any(step.kind is StepKind.RESTART for step in self.steps)


@dataclass(frozen=True)
class Plan:
    """The replica steps of all services, and the problems that keep other steps out of this run."""

    services: tuple[ServicePlan, ...]
    # These are each host's replicas whose settings change with no restart.
    records: Mapping[str, tuple[Replica, ...]] = field(default_factory=dict)
    failed_hosts: frozenset[str] = frozenset()  # hosts that failed a check, and are left as they are
    problems: tuple[Problem, ...] = ()  # these do not stop the other steps, but make the exit status 1
    notes: tuple[str, ...] = ()

    @cached_property
    def steps(self) -> tuple[ReplicaStep, ...]:
        return tuple(step for service in self.services for step in service.steps)

    @cached_property
    def bakes(self) -> tuple[Bake, ...]:
        return tuple(each.canary.bake for each in self.services if each.canary and each.canary.bake)

    @cached_property
    def driver_swaps(self) -> tuple[ReplicaStep, ...]:
        """The steps that are made during the reboots for a new driver."""
        return tuple(step for step in self.steps if step.with_driver)

    @cached_property
    def on_trial(self) -> Mapping[ReplicaKey, Replica]:
        """The records of all services that await a trial."""
        return {key: new for each in self.services if each.trial for key, new in each.trial.records.items()}

    def retires(self, step: ReplicaStep) -> bool:
        """Whether the step starts a replica on new ports, so that another replica can then be removed."""
        frees_another = step.kind is StepKind.ADD and any(step.name in each.after for each in self.steps)
        return step.kind is StepKind.SURGE or step.renames or frees_another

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
    def hosts_with_steps(self) -> frozenset[str]:
        """The hosts that have at least one step."""
        return frozenset(self._steps_by_host)

    @cached_property
    def targets(self) -> Mapping[str, tuple[Target, ...]]:
        """The targets whose image, weights and release must be staged on each host."""
        found: dict[str, dict[str, Target]] = {}
        for service in self.services:
            for host in (*(step.host for step in service.whole_rollout if step.new), *service.standby):
                if service.target:
                    found.setdefault(host, {})[service.name] = service.target
        return {host: tuple(targets.values()) for host, targets in found.items()}
