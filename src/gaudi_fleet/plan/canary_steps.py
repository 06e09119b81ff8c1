"""Reorders the rolling update of a service that sets `canary`, so that one replica tries the new release first.

One step starts that canary. The steps that would spread its release, or take an old replica away, wait for its bake
(the period in which it is compared with the old replicas). If the rollout is to pause, they are left out of the run.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import replace

from gaudi_fleet.agent.model.replica import CanaryMark
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import canaries, forecast
from gaudi_fleet.plan.model import Bake, CanaryPlan, ReplicaStep, ServicePlan, Target
from gaudi_fleet.plan.observed import Observed, ObservedReplica, ReplicaKey
from gaudi_fleet.spec.model import Canary


def arrange(
    services: Sequence[ServicePlan], observed: Observed, failed_hosts: Container[str]
) -> tuple[list[ServicePlan], list[Problem]]:
    """Return the service plans with their canaries, and a problem for each that needs the cards of a paused rollout.

    A release that comes with a new driver gets no canary, since it could not be rolled back.
    """
    plain = (each for each in services if not each.driver_hosts)
    due = {each.name: (each.target, rules) for each in plain if each.target and (rules := _due(each, observed))}
    if not due:
        return list(services), []
    possible, _ = forecast.possible_steps(services, observed, failed_hosts)
    usable = [host for host in observed.changeable if host not in failed_hosts]
    arranged = [
        _Arranger(each, *due[each.name], observed).arrange(possible, usable) if each.name in due else each
        for each in services
    ]
    return _without_dependants(arranged, observed.topology.name)


def bypassed(services: Sequence[ServicePlan], observed: Observed) -> Iterator[Problem]:
    """Yield a problem for each service that a driver change would update on several hosts, skipping its `canary`."""
    for service in services:
        if service.target and len(hosts := service.driver_hosts) > 1 and _due(service, observed):
            what = f"{service.name} has `canary`, but an image that comes with a new driver cannot be taken back"
            next_step = f"upgrade one host with `--data reboot={hosts[0]} --limit {hosts[0]}`, check it, then the rest"
            yield Problem(service.target.service.where, what, next_step)


def _due(service: ServicePlan, observed: Observed) -> Canary | None:
    """Return a service's `canary` settings if its target release still needs a canary, and otherwise None."""
    target = service.target
    if target is None or target.rollback or not target.service.replicas:
        return None
    promoted = canaries.is_promoted(target.release.id, observed.by_service.get(service.name, ()))
    return None if promoted else target.service.canary


class _Arranger:
    """Reorders one service's steps around its canary, which either exists already or is started by one of them."""

    def __init__(self, service: ServicePlan, target: Target, rules: Canary, observed: Observed) -> None:
        self.service, self.release, self.rules = service, target.release.id, rules
        self.replicas = observed.by_service.get(service.name, [])

    def arrange(self, possible: Container[str], usable: Collection[str]) -> ServicePlan:
        if existing := self._existing():
            return self._go_on_with(existing, usable)
        # With no old replica serving there is nothing to compare with, and nothing to lose.
        if not any(each.gate_open for each in canaries.old_replicas(self.replicas)):
            return self.service
        starts = [step for step in self.service.steps if self._starts_release(step) and step.name in possible]
        # Steps wait only for earlier ones. So it is safe to wait for the first, or for one that waits for none.
        chosen = [step for step in starts if _replaces_a_canary(step) and not step.after] or starts
        return self._begin_with(chosen[0]) if chosen else self.service

    def _existing(self) -> ObservedReplica | None:
        """Return the existing canary of the target release, if there is one.

        A held canary counts only if it is paused. Otherwise another must be started, since a held one cannot bake.
        """
        leaving = {step.key for step in self.service.steps if step.kind is StepKind.REMOVE}
        for each in canaries.among(self.replicas):
            stays = each.key not in leaving and (each.hold is None or canaries.mark_of(each).paused)
            if stays and each.replica.current.release == self.release:
                return each
        return None

    def _go_on_with(self, canary: ObservedReplica, usable: Collection[str]) -> ServicePlan:
        mark = replace(canaries.mark_of(canary), share=self.rules.share)
        first = next((step for step in self.service.steps if step.key == canary.key), None)
        others = [step for step in self.service.steps if step is not first]
        later = [step for step in others if self._starts_release(step) or not _replaces_a_canary(step)]
        bakes = not mark.paused and canary.host in usable
        return self._around(canary.key, mark, first, others, later, bakes)

    def _begin_with(self, step: ReplicaStep) -> ServicePlan:
        new = step.new
        assert new is not None
        others = [each for each in self.service.steps if each is not step]
        earlier = step.old.current.canary if step.old else None
        if step.kind is StepKind.SURGE and not earlier:  # The old replica stays, to compare with and to go back to.
            removal = ReplicaStep(StepKind.REMOVE, step.host, step.old, None)
            step = replace(step, kind=StepKind.ADD, old=None)
            others.insert(0, replace(removal, after=frozenset({step.name})))
        added = step.kind is StepKind.ADD or bool(earlier and earlier.added)
        mark = CanaryMark(self.rules.pauses and not self.rules.bake, self.rules.share, added)
        first = replace(step, new=canaries.with_mark(new, mark))
        # A removal that waits for nothing shrinks the service, and may be freeing the canary's cards.
        later = [each for each in others if self._starts_release(each) or each.after]
        return self._around(ReplicaKey(step.host, new.name), mark, first, others, later, bakes=not mark.paused)

    def _around(
        self,
        key: ReplicaKey,
        mark: CanaryMark,
        first: ReplicaStep | None,
        others: Sequence[ReplicaStep],
        later: Sequence[ReplicaStep],
        bakes: bool,
    ) -> ServicePlan:
        """Order the steps: the `first`, which starts the canary, then any bake, then the `later` ones of `others`."""
        after = frozenset({first.name} if first else ())
        bake = Bake(self.service.name, key, self.rules.bake, self.rules.pauses) if bakes else None
        steps = [*(step for step in others if step not in later), *filter(None, [first])]
        if bake and not bake.pauses:
            steps += [replace(step, after=step.after | after | {bake.name}) for step in later]
            later = ()
        steps += self._old_repairs(later)
        return replace(self.service, steps=tuple(steps), canary=CanaryPlan(key, mark, after, bake, tuple(later)))

    def _old_repairs(self, left_out: Sequence[ReplicaStep]) -> Iterator[ReplicaStep]:
        """Restart each old replica that is down, keeping its release, since a pause may last for days."""
        down = {each.key for each in canaries.old_replicas(self.replicas) if not each.gate_open}
        for step in left_out:
            if step.kind is StepKind.SWAP and step.key in down:
                yield ReplicaStep(StepKind.RESUME, step.host, step.old, step.old, repair=True)

    def _starts_release(self, step: ReplicaStep) -> bool:
        return step.new is not None and step.new.current.release == self.release


def _replaces_a_canary(step: ReplicaStep) -> bool:
    return step.old is not None and step.old.current.canary is not None


def _without_dependants(services: Sequence[ServicePlan], inventory: str) -> tuple[list[ServicePlan], list[Problem]]:
    """Block each step that waits for the cards of a step which a pause has left out of the run.

    It is made to wait for the paused service's name, which no step has. The name of the step that is left out would not
    do, since a repair of the same replica has that too.
    """
    paused = {step.name: each.name for each in services if each.canary for step in each.canary.left_out}
    found, problems = [], []
    for service in services:
        awaited = {step.name: sorted({paused[n] for n in step.after if n in paused}) for step in service.steps}
        steps = (replace(step, after=step.after.union(awaited[step.name])) for step in service.steps)
        found.append(replace(service, steps=tuple(steps)))
        for name in sorted({name for names in awaited.values() for name in names}):
            what = f"needs cards that {name} gives up only after its canary"
            problems.append(Problem(service.name, what, f"deploy again after `gaudi-fleet promote {inventory} {name}`"))
    return found, problems
