"""Decides whether a canary replica is promoted, paused, rolled back or left as it is after its bake.

The bake is the period in which the canary serves beside the old replicas and is compared with them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gaudi_fleet.agent.model.replica import Replica
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.plan import canaries
from gaudi_fleet.plan.bake import BakeVerdict
from gaudi_fleet.plan.model import Bake, ReplicaStep
from gaudi_fleet.plan.observed import Observed, ObservedReplica, ReplicaKey
from gaudi_fleet.plan.schedule import BakeResult


def decide(
    bake: Bake, verdict: BakeVerdict, summary: str, observed: Observed, planned: Iterable[ReplicaStep]
) -> tuple[BakeResult, Mapping[ReplicaKey, Replica]]:
    """Return the result of a bake, and the replica records that must be written to put it into effect.

    If the rollout pauses, `summary` is stored in the canary's record.
    """
    canary = canaries.readable(bake.canary, observed)
    if canary is None or verdict is BakeVerdict.CUT_SHORT:
        return BakeResult(bake), {}
    if verdict is BakeVerdict.WORSE:
        return BakeResult(bake, way_back=_way_back(canary, observed, planned)), {}
    if verdict is BakeVerdict.IN_DOUBT or bake.pauses:
        paused = replace(canaries.mark_of(canary), paused=True, finding=summary)
        return BakeResult(bake), {canary.key: canaries.with_mark(canary.replica, paused)}
    # An earlier canary of this release may have been held during its bake. Its mark goes too.
    return BakeResult(bake, promoted=True), {
        each.key: canaries.with_mark(each.replica, None)
        for each in observed.by_service[bake.service]
        if each.replica.current.canary and each.replica.current.release == canary.replica.current.release
        if each.key == canary.key or each.host in observed.changeable
    }


def _way_back(canary: ObservedReplica, observed: Observed, planned: Iterable[ReplicaStep]) -> ReplicaStep:
    """Return the step that swaps a canary back to the old release, or that removes it if that cannot run there."""
    host, replica, previous = canary.host, canary.replica, canary.replica.previous
    removal = ReplicaStep(StepKind.REMOVE, host, replica, None)
    if canaries.is_extra(canary) or previous is None or previous.release not in observed.surveys[host].releases:
        return removal
    if len(previous.modules) == len(replica.current.modules):
        previous = replace(previous, modules=replica.current.modules)
    neighbours = [each.replica for each in observed.replicas if each.host == host and each.key != canary.key]
    neighbours += [step.new for step in planned if step.new and step.host == host and step.service != replica.service]
    if any(set(previous.modules).intersection(each.current.modules) for each in neighbours):
        return removal
    # It becomes like its siblings again, so that a rollback never leads to the canary's release.
    siblings = (each.replica for each in observed.by_service[replica.service])
    before = next((each.previous for each in siblings if each.current.release == previous.release), None)
    return ReplicaStep(StepKind.SWAP, host, replica, replace(replica, current=previous, previous=before))
