"""The wording of a rollout's results."""

from __future__ import annotations

from gaudi_fleet.agent.model.swap import Kind, Outcome
from gaudi_fleet.plan.model import Step


def aftermath(step: Step, outcome: Outcome) -> str:
    old = step.replica.current.label
    if outcome.restore_failure:
        stopped = "" if step.repair else ", and nothing else will be touched"
        return f"THE OLD RELEASE ({old}) DID NOT COME BACK: {outcome.restore_failure}. This replica is down{stopped}"
    return {
        Kind.SWAP: f"never admitted; {old} restored and probed again",
        Kind.SURGE: f"never admitted, and removed; {step.replica.name} goes on serving {old}",
        Kind.ADD: "never admitted, and removed",
    }.get(step.kind, "still not serving")


def subject_of(step: Step) -> str:
    return f"{step.host} {(step.new or step.replica).name}"
