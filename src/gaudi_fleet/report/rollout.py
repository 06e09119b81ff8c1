"""The wording of a rollout's results."""

from __future__ import annotations

from gaudi_fleet.agent.model.swap import StepKind, SwapOutcome
from gaudi_fleet.plan.model import ReplicaStep


def aftermath(step: ReplicaStep, outcome: SwapOutcome) -> str:
    old = step.replica.current.label
    if outcome.restore_failure:
        stopped = "" if step.repair else ", and nothing else will be touched"
        return f"THE OLD RELEASE ({old}) DID NOT COME BACK: {outcome.restore_failure}. This replica is down{stopped}"
    return {
        StepKind.SWAP: f"never admitted; {old} restored and probed again",
        StepKind.SURGE: f"never admitted, and removed; {step.replica.name} goes on serving {old}",
        StepKind.ADD: "never admitted, and removed",
    }.get(step.kind, "still not serving")


def subject_of(step: ReplicaStep) -> str:
    return f"{step.host} {(step.new or step.replica).name}"
