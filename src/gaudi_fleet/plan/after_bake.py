"""Decides what follows from a bake: the canary is promoted, paused, taken back, or left as it is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gaudi_fleet.agent.model.replica import Replica
from gaudi_fleet.plan import canaries
from gaudi_fleet.plan.bake import Verdict
from gaudi_fleet.plan.model import Bake, ReplicaStep
from gaudi_fleet.plan.observed import Observed, ReplicaKey
from gaudi_fleet.plan.schedule import BakeResult


def decide(
    bake: Bake, verdict: Verdict, summary: str, observed: Observed, planned: Iterable[ReplicaStep]
) -> tuple[BakeResult, Mapping[ReplicaKey, Replica]]:
    """Return the result of a bake, and the records that must be written for it to stand. A pause keeps the summary."""
    canary = canaries.readable(bake.canary, observed)
    if canary is None or verdict is Verdict.CUT_SHORT:
        return BakeResult(bake), {}
    if verdict is Verdict.WORSE:
        return BakeResult(bake, way_back=canaries.way_back(canary, observed, planned)), {}
    if verdict is Verdict.IN_DOUBT or bake.pauses:
        paused = replace(canaries.mark_of(canary), paused=True, finding=summary)
        return BakeResult(bake), {canary.key: canaries.with_mark(canary.replica, paused)}
    # An earlier canary of this release may have been held during its bake. Its mark goes too.
    return BakeResult(bake, promoted=True), {
        each.key: canaries.with_mark(each.replica, None)
        for each in observed.by_service[bake.service]
        if each.replica.current.canary and each.replica.current.release == canary.replica.current.release
        if each.key == canary.key or each.host in observed.changeable
    }
