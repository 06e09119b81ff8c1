"""Formats the messages about a canary replica for the plan, a running deploy and `gaudi-fleet status`.

A canary's bake is the time for which it serves beside the old replicas and is compared with them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gaudi_fleet.agent.text import duration
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import canaries
from gaudi_fleet.plan.bake import BakeConclusion, BakeVerdict
from gaudi_fleet.plan.model import Bake, CanaryPlan
from gaudi_fleet.plan.observed import ObservedReplica


@dataclass(frozen=True)
class CanaryRow:
    """A canary that has not been promoted. The fields are the keys of `canaries` in `status --json`."""

    service: str
    replica: str
    host: str
    image: str
    release: str
    state: str  # paused or baking
    share: float | None  # Its percentage of the conversations, or None for an equal part.
    finding: str  # What its bake has shown.


def row(service: str, existing: ObservedReplica) -> CanaryRow:
    current, mark = existing.replica.current, canaries.mark_of(existing)
    state = "paused" if mark.paused else "baking"
    return CanaryRow(
        service, existing.replica.name, existing.host, current.label, current.release, state, mark.share, mark.finding
    )


def lines(canary: CanaryRow, inventory: str, is_deploying: bool = False) -> Iterator[str]:
    """Describe a canary's state, and the commands that the operator can run next."""
    who = f"{canary.replica} on {canary.host}, which has {canary.image} and {_share(canary.share)}"
    if canary.state == "paused":
        yield f"{canary.service} is paused at its canary, {who}"
        if canary.finding:
            yield f"  it {canary.finding}"
        yield f"  to go on: gaudi-fleet promote {inventory} {canary.service}"
    elif is_deploying:
        yield f"{canary.service} is baking its canary, {who}"
        return
    else:
        yield f"{canary.service} has a canary whose bake was cut short, {who}"
        yield f"  to bake it again: pyinfra {inventory} deploy.py"
    yield f"  to take it back: gaudi-fleet rollback {inventory} {canary.service}"


def in_plan(planned: CanaryPlan) -> str:
    bake, pause = planned.bake, "the rollout is paused until `gaudi-fleet promote`"
    if bake is None:
        then = pause if planned.mark.paused else "its bake waits for a deploy that includes its host"
    else:
        then = f"it bakes for {duration(bake.seconds)}, and is taken back if it is clearly worse"
        then += f"; otherwise {pause}" if bake.pauses else ""
    return f"{planned.key} gets {_share(planned.mark.share)}; {then}"


def summary(finding: BakeConclusion) -> str:
    """Return a finding as the rest of a sentence about the canary."""
    verdict = {
        BakeVerdict.NO_WORSE: "has baked, and was not seen to be worse",
        BakeVerdict.WORSE: "is clearly worse than the old replicas",
        BakeVerdict.IN_DOUBT: "looks worse than the old replicas, but there was too little traffic to be sure",
        BakeVerdict.CUT_SHORT: "has not finished its bake",
    }[finding.verdict]
    return f"{verdict}: {finding.text}"


def problems(bake: Bake, finding: BakeConclusion, inventory: str) -> Iterator[Problem]:
    """Yield a problem if the bake's result stops a rollout that the fleet file wanted to go on."""
    where, what = str(bake.canary), f"the canary {summary(finding)}"
    if finding.verdict is BakeVerdict.WORSE:
        logs = f"gaudi-fleet logs {inventory} {bake.canary.name} --previous"
        yield Problem(where, f"FAILED {what}", f"it is taken back; next: {logs}")
    elif finding.verdict is BakeVerdict.CUT_SHORT:
        yield Problem(where, what, f"deploy again, or take it back: gaudi-fleet rollback {inventory} {bake.service}")
    elif finding.verdict is BakeVerdict.IN_DOUBT and not bake.pauses:
        yield Problem(where, what, "the rollout is paused, for a person to decide")


def _share(share: float | None) -> str:
    return f"{f'{share:g}%' if share else 'an equal share'} of the conversations"
