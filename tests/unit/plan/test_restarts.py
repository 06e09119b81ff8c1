"""Tests what `gaudi-fleet restart` plans, and runs the real rollout loop on its plans with random fleets and faults."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.damage import Unwritable
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.errors import FleetError, InputError
from gaudi_fleet.plan import restarts
from gaudi_fleet.report.plan import headline
from support.simulated import IDLE, World, contents, fleet_of, service

from .test_properties import census, disturb

FLEET = fleet_of(service("a", 4, max_unavailable=2), service("b", 2, port=8002))


def deployed(fleet=FLEET, hosts=3):
    world = World.of(hosts)
    world.deploy(fleet)
    world.record(fleet)
    weights = tuple(release.weights for release in world.releases.values())
    world.surveys = dict.fromkeys(world.hosts, replace(IDLE, images={contents().ref: contents()}, weights=weights))
    return world


def plan(world, name, fleet=FLEET):
    return restarts.plan(fleet, world.observe(), name)


def names(planned):
    return [step.replica.name for step in planned.steps]


def test_a_name_is_a_service_a_replica_or_a_host():
    world = deployed()
    assert names(plan(world, "a")) == ["a-1", "a-2", "a-3", "a-4"]
    assert names(plan(world, "b-2")) == ["b-2"]
    assert sorted(names(plan(world, "g3"))) == sorted(world.hosts["g3"])
    assert headline(plan(world, "a").services[0]) == "restarted   4 replicas, 2 at a time, never fewer than 2 serving"


@pytest.mark.parametrize(("name", "says"), [("a-9", "did you mean a-"), ("lb", "is a balancer"), ("", "see `gaudi")])
def test_any_other_name_is_wrong_input(name, says):
    with pytest.raises(InputError, match=says):
        plan(deployed(), name)


def test_the_window_opens_at_once_with_no_canary():
    world = deployed()
    steps = world.roll(plan(world, "a"))
    assert [next(steps).replica.name, next(steps).replica.name, world.results] == ["a-1", "a-2", []]


def test_no_edit_that_waits_is_applied_not_even_a_larger_budget():
    world = deployed()
    edited = fleet_of(service("a", 1, version="v0.30.0", max_unavailable=4, allow_downtime=True, drain_timeout=1))
    assert plan(world, "a", edited) == plan(world, "a")
    assert names(plan(world, "b", edited)) == ["b-1", "b-2"]


def test_what_is_held_is_left_alone():
    world = deployed()
    world.hold(world.layout()["a-2"][0], "a-2")
    assert (names(plan(world, "a")), plan(world, "a").problems) == (["a-1", "a-3", "a-4"], ())
    with pytest.raises(FleetError, match=r"is held by ops .* unhold INVENTORY a-2"):
        plan(world, "a-2")


@pytest.mark.parametrize("allowed", [False, True])
def test_the_last_replica_needs_allow_downtime(allowed):
    planned = plan(deployed(fleet_of(service("a", 1, allow_downtime=allowed))), "a")
    assert names(planned) == ["a-1"] * allowed
    assert ["allow_downtime" in str(problem) for problem in planned.problems] == [True] * (not allowed)


def test_a_replica_that_is_out_is_restarted_and_keeps_a_healthy_one_from_it():
    world = deployed()
    world.set_phase("b-1", Phase.STALLED)
    assert names(plan(world, "b-1")) == ["b-1"]
    assert (names(plan(world, "b-2")), "b-1 on" in str(plan(world, "b-2").problems[0])) == ([], True)
    assert names(plan(world, "b")) == ["b-1", "b-2"]


@pytest.mark.parametrize(
    ("fault", "says"),
    [({"weights": ()}, "would not start again"), ({"unwritable": (Unwritable(("/run",), True),)}, "/run")],
)
def test_an_engine_that_could_not_start_again_is_not_stopped(fault, says):
    world = deployed()
    world.surveys["g1"] = replace(world.surveys["g1"], **fault)
    planned = plan(world, "a")
    assert names(planned) == [name for name, (host, _) in world.layout().items() if name[0] == "a" and host != "g1"]
    assert says in str(planned.problems[0])


def records(world):
    return {name: status.replica for replicas in world.hosts.values() for name, status in replicas.items()}


def restart_once(rng, world, fleet, counts):
    before = records(world)
    up = {each.replica.name for each in world.observe().replicas if each.serving}
    name = rng.choice([*fleet.services, *world.hosts, *world.layout()])
    planned, faulty, started = plan(world, name, fleet), rng.random() < 0.5, []
    lowest = {each.name: each.lowest for each in planned.services}
    for step in world.roll(planned, rng.choice, lambda: faulty and rng.random() < 0.6):
        started.append(step)
        wanted, (size, left) = fleet.services[step.service], census(world, step.service)
        assert name in (step.service, step.host, step.replica.name)
        assert not any(hold.host == step.host and hold.covers(step.replica.name) for hold in world.holds)
        assert all(each.succeeded or each.step.repair for each in world.results), "it went on after a failure"
        if step.replica.name in up:
            assert left >= max(size - wanted.max_unavailable, 0 if wanted.allow_downtime else 1), "below the floor"
            assert faulty or left >= lowest[step.service], "below what the plan promised"
    assert faulty or sorted(each.name for each in started) == sorted(each.name for each in planned.steps)
    assert records(world) == before
    counts.update(restarted=len(started), blocked=len(planned.problems), halted=len(started) < len(planned.steps))


def test_restarts_keep_the_floor_and_the_holds_and_change_no_record():
    counts = Counter()
    for seed in range(200):
        rng = random.Random(seed)
        fleet = fleet_of(
            *(
                service(
                    name, rng.randint(1, 5), 2, max_unavailable=rng.randint(1, 3), allow_downtime=rng.random() < 0.2
                )
                for name in "ab"
            )
        )
        world = deployed(fleet, hosts=4)
        disturb(rng, world)
        world.limit = None
        try:
            restart_once(rng, world, fleet, counts)
        except FleetError:
            counts["refused"] += 1
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    assert min(counts[key] for key in ("restarted", "blocked", "halted", "refused")) >= 5, f"too tame: {counts}"
