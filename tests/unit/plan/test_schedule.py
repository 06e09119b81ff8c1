"""Tests that a failed step of a rolling update halts only the services that the failure puts in doubt.

test_properties.py runs the scheduler's whole loop.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.swap import StepKind, SwapOutcome
from gaudi_fleet.plan.schedule import RolloutProgress, StepResult
from support.simulated import World, fleet_of, service

FAILED, NOT_RESTORED = SwapOutcome("wrong answer"), SwapOutcome("wrong answer", "no start")


@pytest.mark.parametrize(
    ("step_is", "result", "halted"),
    [
        ({}, {}, set()),
        ({}, {"outcome": FAILED}, {"a"}),
        ({}, {"error": "the job died"}, {"a"}),
        ({}, {"error": "lost contact", "lost": True}, set()),
        ({}, {"outcome": NOT_RESTORED}, {"a", "b"}),
        ({"repair": True}, {"outcome": NOT_RESTORED}, {"a"}),
        ({"kind": StepKind.RESUME}, {"outcome": FAILED}, set()),
    ],
)
def test_a_failure_halts_only_the_services_that_it_speaks_against(step_is, result, halted):
    world = World.of(2)
    world.deploy(fleet_of(service("a", 2), service("b", 2)))
    plan = world.plan(fleet_of(service("a", 2, version="v0.30.0"), service("b", 2, version="v0.30.0")))
    step = replace(plan.steps[0], **step_is)
    progress = RolloutProgress(running={step.name})
    progress.record(plan, StepResult(step, **result))
    assert (progress.halted, progress.running) == (halted, set())
    assert (progress.failed if result else progress.done) == {step.name}
