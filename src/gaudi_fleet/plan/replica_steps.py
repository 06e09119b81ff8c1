"""Plans the steps that add, replace, restart and remove one service's replicas until they match what it should run."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

from gaudi_fleet.agent.model.replica import Assignment, CanaryMark, Replica
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.plan import canaries, suspect_cards, trials
from gaudi_fleet.plan.model import ReplicaStep, Target
from gaudi_fleet.plan.observed import Observed, ObservedReplica, ReplicaKey
from gaudi_fleet.plan.placement import CardGroup, HostCapacity, places


class ServicePlanner:
    """Collects one service's steps, in five phases: `shrink`, `repair`, `grow`, `upgrade` and `rescue`.

    Services share the hosts' cards, so the caller runs each phase for all services before the next one. `capacities`
    has only the hosts that may be changed. A step waits only for steps planned before it, so there is no deadlock.
    """

    def __init__(
        self,
        target: Target,
        observed: Observed,
        capacities: Mapping[str, HostCapacity],
        timers: Timers,
        unsuited: Collection[ReplicaKey] = (),
    ) -> None:
        """The `unsuited` replicas cannot run on their host's new driver, and are swapped while it reboots."""
        self.target, self.capacities = target, capacities
        self.timers = replace(timers, stall_restart=target.service.stall_restart or timers.stall_restart)
        self.steps: list[ReplicaStep] = []
        self.stuck: list[ObservedReplica] = []  # outdated replicas whose host has no cards for their new size
        self.notes: list[str] = []
        name, wanted, allowed = target.service.name, target.service.replicas, set(target.hosts)
        self.replicas = observed.by_service.get(name, [])
        self._unsuited = {existing.replica.name for existing in self.replicas if existing.key in unsuited}
        unheld = [existing for existing in self.replicas if existing.hold is None]

        self.kept, surplus = self._choose([existing for existing in unheld if existing.host in allowed], wanted)
        # A held replica still counts towards `replicas`. Those of a held host are replaced elsewhere, if cards allow.
        held = [existing for existing in self.replicas if existing.hold is not None]
        self.displaced = sum(existing.host in observed.held_hosts for existing in held)
        self.missing = max(wanted - len(self.kept) - (len(held) - self.displaced), 0)
        # Replicas on hosts that the service may no longer use are moved if they are needed, and otherwise removed.
        elsewhere = sorted(
            (existing for existing in unheld if existing.host not in allowed), key=lambda existing: not existing.serving
        )
        self.moving, self.surplus = elsewhere[: self.missing], surplus + elsewhere[self.missing :]

        # An unreachable balancer may still be serving clients, and would lose every replica that moved to new ports.
        self._keep_ports = wanted > 1 and any(host not in observed.surveys for host in observed.topology.balancers)
        # These wait for `rescue`, and so are neither repaired nor upgraded on the cards that they have.
        self._dying = {
            each.key: suspect
            for each in self.kept
            if self._may_move(each) and (suspect := suspect_cards.keeps_dying(observed, each))
        }
        taken = observed.replica_names
        self._names = (each for each in (f"{name}-{n}" for n in itertools.count(1)) if each not in taken)
        # New replicas are compared with the outdated ones, but a rollback need not match the release that it replaces.
        self._outdated = (
            [] if target.rollback else [existing for existing in self.replicas if not self._is_current(existing)]
        )
        self._too_slow = {each.replica.name for each in self.replicas if trials.outlasts(each, target.service)}
        self._releases, self._topology = observed.releases, observed.topology
        self._previous = next(filter(None, (self._fallback(existing.replica) for existing in self.replicas)), None)

    @property
    def limited(self) -> bool:
        """Whether `--limit` leaves out any host that the service may use."""
        return not all(map(self._topology.in_limit, self.target.hosts))

    def shrink(self) -> None:
        """Remove the replicas beyond the wanted number."""
        for existing in self.surplus:
            self._remove(existing)

    def repair(self) -> None:
        """Restart each replica whose gate is closed, on the target release if it is outdated."""
        for existing in self.kept:
            if existing.key not in self._dying:
                self._repair(existing)

    def grow(self) -> None:
        """Add the missing replicas, as far as cards are free. One that moves is removed once its successor serves."""
        occupied = {existing.host for existing in self.kept}
        occupied |= {step.host for step in self.steps if step.kind is StepKind.ADD}
        wanted = self.missing - self._kept_for_another_host(occupied)
        available = places(self._allowed_capacities(), self.target.release.cards, occupied)
        for place in itertools.islice(available, max(wanted, 0)):
            self.missing -= 1
            self._add(place, self.moving.pop(0) if self.moving else None)

    def upgrade(self) -> None:
        """Replace the other outdated replicas: on spare cards first if there are any, and otherwise in place.

        The canary of an abandoned release goes first, so that the next canary takes its place.
        """
        for existing in sorted(self.kept, key=lambda each: not each.replica.current.canary):
            if existing.key not in self._dying:
                self._upgrade(existing)

    def rescue(self) -> None:
        """Move each replica that keeps dying on its cards to sound ones, if any are left after all other needs."""
        for existing in (each for each in self.kept if each.key in self._dying):
            occupied = {each.host for each in self.kept if each.key not in self._dying}
            occupied |= {step.host for step in self.steps if step.kind is StepKind.ADD}
            spare = places(self._allowed_capacities(), self.target.release.cards, occupied, only_sound=True)
            if place := next(spare, None):
                self._add(place, existing)
            else:
                self._repair(existing)
                self._upgrade(existing)
            fate = "is to move" if place else "has no spare cards to move to"
            self.notes.append(f"{existing.replica.name} {fate}: {self._dying[existing.key]} of {existing.host}")

    def record(self, replica: Replica) -> Replica:
        """Return a replica's record with the target's settings that need no restart.

        An outdated replica keeps its probes, since the target's may not suit its release.
        """
        service, current = self.target.service, replica.current
        if current.release == self.target.release.id:
            instead_of = self.target.assignment.instead_of or current.instead_of
            own = replace(self.target.assignment, modules=current.modules, since=current.since, instead_of=instead_of)
            current = replace(own, canary=self._mark(current))
        start_timeout = replica.start_timeout if replica.name in self._too_slow else service.start_timeout
        timeouts = start_timeout, service.drain_timeout
        return Replica(replica.name, replica.service, replica.slot, current, replica.previous, *timeouts, self.timers)

    def _mark(self, current: Assignment) -> CanaryMark | None:
        """Return the canary mark that a replica keeps, or None once its release is promoted or `canary` is unset."""
        rules = self.target.service.canary
        if not (current.canary and rules) or canaries.is_promoted(current.release, self.replicas):
            return None
        return replace(current.canary, share=rules.share)

    def _choose(
        self, candidates: list[ObservedReplica], wanted: int
    ) -> tuple[list[ObservedReplica], list[ObservedReplica]]:
        """Split replicas into those to keep and the surplus.

        Serving ones are preferred, then up-to-date ones, and the service stays on two hosts if it can. A canary that
        was added goes first if it is outdated, and otherwise takes the place of a replica on its own host.
        """
        extra = [existing for existing in candidates if canaries.is_extra(existing)]

        def rank(existing: ObservedReplica) -> tuple[bool, ...]:
            beside_extra = any(each.host == existing.host for each in extra)
            return not existing.serving, not self._is_current(existing), existing in extra, beside_extra

        ranked = sorted(candidates, key=rank)
        kept, surplus = ranked[:wanted], ranked[wanted:]
        if len(kept) > 1 and len({existing.host for existing in kept}) == 1:
            others = (each for each in surplus if each.serving and each.host != kept[0].host and each not in extra)
            if other := next(others, None):
                surplus[surplus.index(other)], kept[-1] = kept[-1], other
        return kept, surplus

    def _may_move(self, existing: ObservedReplica) -> bool:
        """Whether a replica may get other cards and ports.

        A canary may not, as its deaths count against its release.
        """
        is_tied = self._keep_ports or existing.replica.name in self._unsuited or existing.replica.current.canary
        return existing.host in self.capacities and not is_tied

    def _repair(self, existing: ObservedReplica) -> None:
        if existing.host not in self.capacities or existing.gate_open:
            return
        if self._is_current(existing):
            record = self.record(existing.replica)
            before = trials.cautious(existing.replica, record)  # It is restored if the new probes fail.
            self.steps.append(ReplicaStep(StepKind.RESUME, existing.host, before, record, repair=True))
        else:
            self._swap(existing)

    def _upgrade(self, existing: ObservedReplica) -> None:
        if existing.host not in self.capacities or not existing.gate_open or self._is_current(existing):
            return
        cards, capacity = self.target.release.cards, self.capacities[existing.host]
        in_place = self._keep_ports or existing.replica.name in self._unsuited
        if in_place and len(existing.replica.current.modules) == cards:
            self._swap(existing)
        elif place := capacity.find(cards, sound=True):
            capacity.take(place)
            new = self._new(place, self._fallback(existing.replica))
            self._add_and_free_cards(
                ReplicaStep(StepKind.SURGE, existing.host, self.record(existing.replica), new, place.after)
            )
        elif self.target.service.replicas == 1 and (
            place := next(places(self._allowed_capacities(), cards, set()), None)
        ):
            self._add(place, existing)
        else:
            self._swap(existing)

    def _add(self, place: CardGroup, replaces: ObservedReplica | None) -> None:
        previous = self._fallback(replaces.replica) if replaces else self._previous
        step = ReplicaStep(StepKind.ADD, place.host, None, self._new(place, previous), place.after)
        self.steps.append(step)
        if replaces:
            self._remove(replaces, frozenset({step.name}))

    def _remove(self, existing: ObservedReplica, after: frozenset[str] = frozenset()) -> None:
        if existing.host in self.capacities:
            self._add_and_free_cards(
                ReplicaStep(StepKind.REMOVE, existing.host, self.record(existing.replica), None, after)
            )

    def _swap(self, existing: ObservedReplica) -> None:
        """Replace a replica in place: stop it, and start the target under the same name and ports.

        One that is inherited gets a new name, and so new ports.
        """
        old, cards, capacity = self.record(existing.replica), self.target.release.cards, self.capacities[existing.host]
        own = old.current.modules
        place = CardGroup(existing.host, own, frozenset()) if len(own) == cards else capacity.find(cards, own)
        if place is None:
            self.stuck.append(existing)
            return
        capacity.take(place)
        current = replace(self.target.assignment, modules=place.modules)
        new = replace(
            old, current=current, previous=self._fallback(old), start_timeout=self.target.service.start_timeout
        )
        new = self._new(place, new.previous) if existing.is_inherited else self._with_admission_rules(new)
        with_driver = old.name in self._unsuited and place.modules == own
        self._add_and_free_cards(
            ReplicaStep(StepKind.SWAP, existing.host, old, new, place.after, not existing.in_use, with_driver)
        )

    def _add_and_free_cards(self, step: ReplicaStep) -> None:
        """Add a step, and mark the cards that its old replica gives up as free after it."""
        self.steps.append(step)
        still_used = step.new.current.modules if step.new else ()
        self.capacities[step.host].release((m for m in step.replica.current.modules if m not in still_used), step.name)

    def _new(self, place: CardGroup, previous: Assignment | None) -> Replica:
        service, current = self.target.service, replace(self.target.assignment, modules=place.modules)
        name, slot = next(self._names), self.capacities[place.host].next_slot()
        timeouts = service.start_timeout, service.drain_timeout
        return self._with_admission_rules(Replica(name, service.name, slot, current, previous, *timeouts, self.timers))

    def _with_admission_rules(self, replica: Replica) -> Replica:
        """Require a new replica to pass the probes that the old release passed, with that one's speed as baseline."""
        return replace(replica, must_pass=self._must_pass, baseline=self._baseline)

    @cached_property
    def _must_pass(self) -> tuple[str, ...]:
        return tuple(sorted({probe for existing in self._outdated for probe in existing.status.passed}))

    @cached_property
    def _baseline(self) -> float | None:
        """The outdated replicas' median speed. Those with another model or number of cards are not comparable."""
        new = self.target.release
        old = (
            (self._releases.get(existing.replica.current.release), existing.status.speed) for existing in self._outdated
        )
        speeds = [speed for was, speed in old if speed and was and (was.model, was.cards) == (new.model, new.cards)]
        return statistics.median(speeds) if speeds else None

    def _kept_for_another_host(self, occupied: set[str]) -> int:
        """Return 1 if a replica must be left for a host outside `--limit`, and otherwise 0.

        Replicas are never rebalanced, so placing all of them now would leave the service on one host for good.
        """
        within = occupied | {
            capacity.host for capacity in self._allowed_capacities() if capacity.find(self.target.release.cards)
        }
        return int(self.target.service.replicas > 1 and len(within) < 2 and self.limited)

    def _fallback(self, replica: Replica) -> Assignment | None:
        """Return the replica's last release before the target that passed its probes, to restore if the target fails.

        A rollback has no fallback, because the release that it takes away is the bad one. Nor has a replica whose
        earlier releases were for another driver.
        """
        if self.target.rollback or replica.name in self._unsuited:
            return None
        good = (each for each in (replica.current, replica.previous) if each and each.since and not each.canary)
        return next((each for each in good if each.release != self.target.release.id), None)

    def _allowed_capacities(self) -> list[HostCapacity]:
        return [self.capacities[host] for host in self.target.hosts if host in self.capacities]

    def _is_current(self, existing: ObservedReplica) -> bool:
        return self.target.is_met_by(existing)
