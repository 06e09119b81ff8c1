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

    def __init__(self, target: Target, observed: Observed, rooms: Mapping[str, HostCapacity], timers: Timers) -> None:
        self.target, self.rooms, self.timers = target, rooms, timers
        self.steps: list[ReplicaStep] = []
        self.stuck: list[ObservedReplica] = []  # outdated, and no cards for their new size
        name, wanted, allowed = target.service.name, target.service.replicas, set(target.hosts)
        self.all = observed.by_service.get(name, [])
        free = [seen for seen in self.all if seen.hold is None]

        self.kept, surplus = self._choose([seen for seen in free if seen.host in allowed], wanted)
        # A held replica keeps its place. A held host's replicas get another, if cards allow.
        held = [seen for seen in self.all if seen.hold is not None]
        self.displaced = sum(seen.host in observed.held_hosts for seen in held)
        self.missing = max(wanted - len(self.kept) - (len(held) - self.displaced), 0)
        elsewhere = sorted((seen for seen in free if seen.host not in allowed), key=lambda seen: not seen.serving)
        self.moving, self.surplus = elsewhere[: self.missing], surplus + elsewhere[self.missing :]

        # A balancer that cannot be told of new ports may well be serving, and would lose every replica that moved.
        self._keep_ports = wanted > 1 and any(host not in observed.surveys for host in observed.site.balancers)
        taken = {number(seen.replica.name) for seen in (*self.all, *observed.strays) if seen.replica.service == name}
        self._names = (f"{name}-{n}" for n in itertools.count(1) if n not in taken)
        # A rollback is held to nothing that the release it takes away could do.
        self._outdated = [] if target.rollback else [seen for seen in self.all if not self._current(seen)]
        self._releases, self._site = observed.releases, observed.site
        self._previous = next(filter(None, (self._fallback(seen.replica) for seen in self.all)), None)

    @property
    def limited(self) -> bool:
        return not all(map(self._site.in_limit, self.target.hosts))

    def shrink(self) -> None:
        for seen in self.surplus:
            self._remove(seen)

    def repair(self) -> None:
        for seen in self.kept:
            if seen.host in self.rooms and not seen.serving:
                if self._current(seen):
                    record = self.record(seen.replica)
                    self.steps.append(ReplicaStep(StepKind.RESUME, seen.host, record, record, repair=True))
                else:
                    self._swap(seen)

    def grow(self) -> None:
        occupied = {seen.host for seen in self.kept} | {step.host for step in self.steps if step.kind is StepKind.ADD}
        wanted = self.missing - self._kept_for_another_host(occupied)
        for place in itertools.islice(places(self._open_rooms(), self.target.release.cards, occupied), max(wanted, 0)):
            self.missing -= 1
            self._add(place, self.moving.pop(0) if self.moving else None)

    def upgrade(self) -> None:
        for seen in self.kept:
            if seen.host not in self.rooms or not seen.serving or self._current(seen):
                continue
            cards, room = self.target.release.cards, self.rooms[seen.host]
            if self._keep_ports and len(seen.replica.current.modules) == cards:
                self._swap(seen)
            elif place := room.find(cards):
                room.take(place)
                new = self._new(place, self._fallback(seen.replica))
                self._leave(ReplicaStep(StepKind.SURGE, seen.host, self.record(seen.replica), new, place.after))
            elif self.target.service.replicas == 1 and (place := next(places(self._open_rooms(), cards, set()), None)):
                self._add(place, seen)
            else:
                self._swap(seen)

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
        ranked = sorted(candidates, key=lambda seen: (not seen.serving, not self._current(seen)))
        kept, surplus = ranked[:wanted], ranked[wanted:]
        if len(kept) > 1 and len({seen.host for seen in kept}) == 1:
            other = next((seen for seen in surplus if seen.serving and seen.host != kept[0].host), None)
            if other is not None:
                surplus[surplus.index(other)], kept[-1] = kept[-1], other
        return kept, surplus

    def _add(self, place: Place, replaces: ObservedReplica | None) -> None:
        previous = self._fallback(replaces.replica) if replaces else self._previous
        step = ReplicaStep(StepKind.ADD, place.host, None, self._new(place, previous), place.after)
        self.steps.append(step)
        if replaces:
            self._remove(replaces, frozenset({step.name}))

    def _remove(self, seen: ObservedReplica, after: frozenset[str] = frozenset()) -> None:
        if seen.host in self.rooms:
            self._leave(ReplicaStep(StepKind.REMOVE, seen.host, self.record(seen.replica), None, after))

    def _swap(self, seen: ObservedReplica) -> None:
        old, cards, room = self.record(seen.replica), self.target.release.cards, self.rooms[seen.host]
        own = old.current.modules
        place = Place(seen.host, own, frozenset()) if len(own) == cards else room.find(cards, own)
        if place is None:
            self.stuck.append(seen)
            return
        room.take(place)
        current = replace(self.target.assignment, modules=place.modules)
        new = self._on_trial(replace(old, current=current, previous=self._fallback(old)))
        self._leave(ReplicaStep(StepKind.SWAP, seen.host, old, new, place.after, repair=not seen.serving))

    def _leave(self, step: ReplicaStep) -> None:
        """Adds a step, after which the cards that its old replica leaves are free."""
        self.steps.append(step)
        still_used = step.new.current.modules if step.new else ()
        self.rooms[step.host].release((m for m in step.replica.current.modules if m not in still_used), step.name)

    def _new(self, place: Place, previous: Assignment | None) -> Replica:
        service, current = self.target.service, replace(self.target.assignment, modules=place.modules)
        name, slot = next(self._names), self.rooms[place.host].next_slot()
        timeouts = service.start_timeout, service.drain_timeout
        return self._on_trial(Replica(name, service.name, slot, current, previous, *timeouts, self.timers))

    def _on_trial(self, replica: Replica) -> Replica:
        return replace(replica, must_pass=self._must_pass, baseline=self._baseline)

    @cached_property
    def _must_pass(self) -> tuple[str, ...]:
        return tuple(sorted({probe for seen in self._outdated for probe in seen.status.passed}))

    @cached_property
    def _baseline(self) -> float | None:
        """Another model, or another number of cards, is meant to have another speed."""
        new = self.target.release
        old = ((self._releases.get(seen.replica.current.release), seen.status.speed) for seen in self._outdated)
        speeds = [speed for was, speed in old if speed and was and (was.model, was.cards) == (new.model, new.cards)]
        return statistics.median(speeds) if speeds else None

    def _kept_for_another_host(self, occupied: set[str]) -> int:
        """Replicas never move, so `--limit` must not leave a service on one host for good."""
        within = occupied | {room.host for room in self._open_rooms() if room.find(self.target.release.cards)}
        return int(self.target.service.replicas > 1 and len(within) < 2 and self.limited)

    def _fallback(self, replica: Replica) -> Assignment | None:
        """The last good release before the target. A rollback leaves none: the one it takes away was not good."""
        good = (each for each in (replica.current, replica.previous) if each and each.since)
        return None if self.target.rollback else next((a for a in good if a.release != self.target.release.id), None)

    def _open_rooms(self) -> list[HostCapacity]:
        return [self.rooms[host] for host in self.target.hosts if host in self.rooms]

    def _current(self, seen: ObservedReplica) -> bool:
        return seen.replica.current.release == self.target.release.id
