"""The steps that take one service from what runs to its target."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from gaudi_fleet.agent.model.replica import Assignment, Replica
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.plan.model import ReplicaStep, Target
from gaudi_fleet.plan.observed import Observed, ObservedReplica, number
from gaudi_fleet.plan.placement import HostCapacity, Place, places


class ServicePlanner:
    """Services share the hosts' cards, so the planner calls each method for all of them before the next one.

    `rooms` has the hosts that may be changed. A step waits only for steps drafted before it, so none waits for ever.
    """

    def __init__(
        self, target: Target, observed: Observed, capacities: Mapping[str, HostCapacity], timers: Timers
    ) -> None:
        self.target, self.capacities, self.timers = target, capacities, timers
        self.steps: list[ReplicaStep] = []
        self.stuck: list[ObservedReplica] = []  # outdated, and no cards for their new size
        name, wanted, allowed = target.service.name, target.service.replicas, set(target.hosts)
        self.all = observed.by_service.get(name, [])
        free = [existing for existing in self.all if existing.hold is None]

        self.kept, surplus = self._choose([existing for existing in free if existing.host in allowed], wanted)
        # A held replica keeps its place. A held host's replicas get another, if cards allow.
        held = [existing for existing in self.all if existing.hold is not None]
        self.displaced = sum(existing.host in observed.held_hosts for existing in held)
        self.missing = max(wanted - len(self.kept) - (len(held) - self.displaced), 0)
        elsewhere = sorted(
            (existing for existing in free if existing.host not in allowed), key=lambda existing: not existing.serving
        )
        self.moving, self.surplus = elsewhere[: self.missing], surplus + elsewhere[self.missing :]

        # A balancer that cannot be told of new ports may well be serving, and would lose every replica that moved.
        self._keep_ports = wanted > 1 and any(host not in observed.surveys for host in observed.topology.balancers)
        taken = {
            number(existing.replica.name)
            for existing in (*self.all, *observed.strays)
            if existing.replica.service == name
        }
        self._names = (f"{name}-{n}" for n in itertools.count(1) if n not in taken)
        # A rollback is held to nothing that the release it takes away could do.
        self._outdated = [] if target.rollback else [existing for existing in self.all if not self._current(existing)]
        self._releases, self._topology = observed.releases, observed.topology
        self._previous = next(filter(None, (self._fallback(existing.replica) for existing in self.all)), None)

    @property
    def limited(self) -> bool:
        return not all(map(self._topology.in_limit, self.target.hosts))

    def shrink(self) -> None:
        for existing in self.surplus:
            self._remove(existing)

    def repair(self) -> None:
        for existing in self.kept:
            if existing.host in self.capacities and not existing.serving:
                if self._current(existing):
                    record = self.record(existing.replica)
                    self.steps.append(ReplicaStep(StepKind.RESUME, existing.host, record, record, repair=True))
                else:
                    self._swap(existing)

    def grow(self) -> None:
        occupied = {existing.host for existing in self.kept} | {
            step.host for step in self.steps if step.kind is StepKind.ADD
        }
        wanted = self.missing - self._kept_for_another_host(occupied)
        for place in itertools.islice(
            places(self._allowed_capacities(), self.target.release.cards, occupied), max(wanted, 0)
        ):
            self.missing -= 1
            self._add(place, self.moving.pop(0) if self.moving else None)

    def upgrade(self) -> None:
        for existing in self.kept:
            if existing.host not in self.capacities or not existing.serving or self._current(existing):
                continue
            cards, capacity = self.target.release.cards, self.capacities[existing.host]
            if self._keep_ports and len(existing.replica.current.modules) == cards:
                self._swap(existing)
            elif place := capacity.find(cards):
                capacity.take(place)
                new = self._new(place, self._fallback(existing.replica))
                self._leave(ReplicaStep(StepKind.SURGE, existing.host, self.record(existing.replica), new, place.after))
            elif self.target.service.replicas == 1 and (
                place := next(places(self._allowed_capacities(), cards, set()), None)
            ):
                self._add(place, existing)
            else:
                self._swap(existing)

    def record(self, replica: Replica) -> Replica:
        """With the settings that need no restart. An outdated replica keeps the probes that suit its release."""
        service, current = self.target.service, replica.current
        if current.release == self.target.release.id:
            instead_of = self.target.assignment.instead_of or current.instead_of
            current = replace(
                self.target.assignment, modules=current.modules, since=current.since, instead_of=instead_of
            )
        timeouts = service.start_timeout, service.drain_timeout
        return Replica(replica.name, replica.service, replica.slot, current, replica.previous, *timeouts, self.timers)

    def _choose(
        self, candidates: list[ObservedReplica], wanted: int
    ) -> tuple[list[ObservedReplica], list[ObservedReplica]]:
        """Keeps those that serve, then those that are up to date, and keeps the service on two hosts."""
        ranked = sorted(candidates, key=lambda existing: (not existing.serving, not self._current(existing)))
        kept, surplus = ranked[:wanted], ranked[wanted:]
        if len(kept) > 1 and len({existing.host for existing in kept}) == 1:
            other = next((existing for existing in surplus if existing.serving and existing.host != kept[0].host), None)
            if other is not None:
                surplus[surplus.index(other)], kept[-1] = kept[-1], other
        return kept, surplus

    def _add(self, place: Place, replaces: ObservedReplica | None) -> None:
        previous = self._fallback(replaces.replica) if replaces else self._previous
        step = ReplicaStep(StepKind.ADD, place.host, None, self._new(place, previous), place.after)
        self.steps.append(step)
        if replaces:
            self._remove(replaces, frozenset({step.name}))

    def _remove(self, existing: ObservedReplica, after: frozenset[str] = frozenset()) -> None:
        if existing.host in self.capacities:
            self._leave(ReplicaStep(StepKind.REMOVE, existing.host, self.record(existing.replica), None, after))

    def _swap(self, existing: ObservedReplica) -> None:
        old, cards, capacity = self.record(existing.replica), self.target.release.cards, self.capacities[existing.host]
        own = old.current.modules
        place = Place(existing.host, own, frozenset()) if len(own) == cards else capacity.find(cards, own)
        if place is None:
            self.stuck.append(existing)
            return
        capacity.take(place)
        current = replace(self.target.assignment, modules=place.modules)
        new = self._on_trial(replace(old, current=current, previous=self._fallback(old)))
        self._leave(ReplicaStep(StepKind.SWAP, existing.host, old, new, place.after, repair=not existing.serving))

    def _leave(self, step: ReplicaStep) -> None:
        """Adds a step, after which the cards that its old replica leaves are free."""
        self.steps.append(step)
        still_used = step.new.current.modules if step.new else ()
        self.capacities[step.host].release((m for m in step.replica.current.modules if m not in still_used), step.name)

    def _new(self, place: Place, previous: Assignment | None) -> Replica:
        service, current = self.target.service, replace(self.target.assignment, modules=place.modules)
        name, slot = next(self._names), self.capacities[place.host].next_slot()
        timeouts = service.start_timeout, service.drain_timeout
        return self._on_trial(Replica(name, service.name, slot, current, previous, *timeouts, self.timers))

    def _on_trial(self, replica: Replica) -> Replica:
        return replace(replica, must_pass=self._must_pass, baseline=self._baseline)

    @cached_property
    def _must_pass(self) -> tuple[str, ...]:
        return tuple(sorted({probe for existing in self._outdated for probe in existing.status.passed}))

    @cached_property
    def _baseline(self) -> float | None:
        """Another model, or another number of cards, is meant to have another speed."""
        new = self.target.release
        old = (
            (self._releases.get(existing.replica.current.release), existing.status.speed) for existing in self._outdated
        )
        speeds = [speed for was, speed in old if speed and was and (was.model, was.cards) == (new.model, new.cards)]
        return statistics.median(speeds) if speeds else None

    def _kept_for_another_host(self, occupied: set[str]) -> int:
        """Replicas never move, so `--limit` must not leave a service on one host for good."""
        within = occupied | {
            capacity.host for capacity in self._allowed_capacities() if capacity.find(self.target.release.cards)
        }
        return int(self.target.service.replicas > 1 and len(within) < 2 and self.limited)

    def _fallback(self, replica: Replica) -> Assignment | None:
        """The last good release before the target. A rollback leaves none: the one it takes away was not good."""
        good = (each for each in (replica.current, replica.previous) if each and each.since)
        return None if self.target.rollback else next((a for a in good if a.release != self.target.release.id), None)

    def _allowed_capacities(self) -> list[HostCapacity]:
        return [self.capacities[host] for host in self.target.hosts if host in self.capacities]

    def _current(self, existing: ObservedReplica) -> bool:
        return existing.replica.current.release == self.target.release.id
