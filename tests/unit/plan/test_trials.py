"""Tests which edits of health checks (probes) and timers the planner first tries on one vLLM engine, and on which.

It also tests which settings the replicas get until that trial has passed.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.probes import Choice, Mode
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.errors import InputError
from gaudi_fleet.plan import trials
from support.simulated import World, fleet_of, service

WARN, BLOCK, OFF = Mode.WARN, Mode.BLOCK, Mode.OFF
BEFORE = {"exact": WARN, "needle": BLOCK, "logprobs": WARN, "vision": OFF}
QUESTION = {"question": "Why?", "answer": "because"}


def fleet(replicas=2, probes=None, timers=None, **keys):
    """`probes` maps a name to a mode, or to a mode and settings."""
    entries = {name: each if isinstance(each, tuple) else (each,) for name, each in (BEFORE | (probes or {})).items()}
    suite = replace(service("a", 1).probes, choices=tuple(Choice(name, *each) for name, each in entries.items()))
    return replace(fleet_of(service("a", replicas, probes=suite, **keys)), timers=Timers(**timers or {}))


def world_of(replicas=2):
    world = World.of(2)
    world.settle(fleet(replicas))
    return world


def written(plan):
    return [record for records in plan.records.values() for record in records]


@pytest.mark.parametrize(
    ("edit", "tried", "drains"),
    [
        ({"probes": {"exact": BLOCK}}, "exact (block)", False),
        ({"probes": {"exact": (WARN, {"timeout": 1.0})}}, "exact (warn)", False),
        ({"probes": {"mine": (BLOCK, QUESTION)}}, "mine (block)", False),
        ({"probes": {"isolation": BLOCK}}, "isolation (block)", False),
        ({"probes": {"needle": (BLOCK, {"tokens": 9})}}, "needle (block)", True),
        ({"probes": {"logprobs": BLOCK}}, "logprobs (block)", True),
        ({"probes": {"vision": WARN}}, "vision (warn)", True),
        ({"timers": {"stall_timeout": 2}}, "stall_timeout", False),
    ],
)
def test_what_could_close_a_gate_waits_for_a_trial_and_restarts_nothing(edit, tried, drains):
    plan = world_of().plan(fleet(**edit))
    (a,) = plan.services
    assert (plan.steps, written(plan), plan.problems, len(plan.on_trial)) == ((), [], (), 2)
    assert a.notes[0].startswith(f"{tried}: tried first on g1 a-1, {'which drains' if drains else 'while it serves'}")
    assert a.lowest == 2 - drains


@pytest.mark.parametrize(
    "edit",
    [
        {"probes": {"needle": WARN}},
        {"probes": {"exact": OFF}},
        {"probes": {"isolation": WARN}},
        {"timers": {"stall_timeout": 999, "recheck_interval": 1}},
        {"drain_timeout": 1, "start_timeout": 601},
    ],
)
def test_what_cannot_close_a_gate_is_written_at_once(edit):
    plan = world_of().plan(fleet(**edit))
    assert (len(written(plan)), plan.on_trial, plan.problems) == (2, {}, ())


def test_the_harmless_part_of_an_edit_does_not_wait():
    plan = world_of().plan(fleet(probes={"exact": BLOCK}, drain_timeout=5))
    assert {(each.drain_timeout, each.current.suite.choices[0].mode) for each in written(plan)} == {(5, WARN)}


def test_a_new_release_tries_its_own_probes_but_the_old_replicas_try_the_timers():
    world, upgrade = world_of(), {"version": "v0.30.0", "probes": {"exact": BLOCK}}
    plan = world.plan(fleet(**upgrade))
    assert (plan.on_trial, written(plan)) == ({}, [])
    assert len(world.plan(fleet(**upgrade, timers={"stall_timeout": 2})).on_trial) == 2


def test_the_last_serving_replica_never_drains_for_a_trial():
    alone, degraded = world_of(1), world_of()
    degraded.set_phase("a-2", Phase.FAILED)
    for world, replicas in ((alone, 1), (degraded, 2)):
        plan = world.plan(fleet(replicas, probes={"needle": (BLOCK, {"tokens": 9}), "logprobs": BLOCK}))
        assert (plan.services[0].lowest, plan.problems) == (1, ())
        assert "while it serves" in plan.services[0].notes[0]


def test_a_probe_that_can_crash_the_only_replica_needs_allow_downtime():
    (problem,) = world_of(1).plan(fleet(1, probes={"vision": WARN})).problems
    assert "vision can crash an engine" in problem.what
    plan = world_of(1).plan(fleet(1, probes={"vision": WARN}, allow_downtime=True))
    assert (plan.services[0].lowest, plan.problems) == (0, ())


def test_the_other_replicas_get_only_the_blocking_probes_and_stay_in_traffic():
    world = world_of()
    (a,) = world.plan(fleet(probes={"exact": BLOCK, "vision": WARN})).services
    order = trials.later_order(a.trial, world.observe().replicas[1])
    assert ([choice.name for choice in order.suite.choices], order.live, order.aside) == (["exact"], True, False)


def test_with_no_replica_serving_each_tries_the_new_probes_as_it_resumes():
    world = world_of(1)
    world.set_phase("a-1", Phase.STOPPED)
    plan = world.plan(fleet(1, probes={"exact": BLOCK}))
    (step,) = plan.steps
    assert (plan.on_trial, written(plan)) == ({}, [])
    assert [each.current.suite.choices[0].mode for each in (step.old, step.new)] == [WARN, BLOCK]


def test_a_start_timeout_shorter_than_the_last_start_is_kept_from_the_running_release():
    plan = world_of().plan(fleet(start_timeout=599))
    assert written(plan) == []
    assert "a-1 keeps its old `start_timeout`, since its last start took 10m" in plan.problems[0].what

    full = World.of(2)
    full.settle(fleet(cards=8))
    plan = full.plan(fleet(cards=8, start_timeout=599, version="v0.30.0"))
    assert {(step.old.start_timeout, step.new.start_timeout) for step in plan.steps} == {(7200, 599)}
    assert plan.problems == ()


@pytest.mark.parametrize("timer", ["check_interval", "check_timeout"])
def test_checks_that_healthy_gates_would_fail_are_refused(timer):
    with pytest.raises(InputError, match=f"timers.{timer} is so short"):
        world_of().plan(fleet(timers={timer: 0.001}))


def test_a_services_own_wait_for_a_stalled_engine_reaches_only_its_replicas():
    world = World.of(2)
    world.settle(fleet_of(service("a", 1, stall_restart=3600), service("b", 1)))
    waits = {each.replica.service: each.replica.timers.stall_restart for each in world.observe().replicas}
    assert waits == {"a": 3600, "b": 900}
