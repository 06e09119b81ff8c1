"""Tests which edits count as renaming a service, and the real rollout loop on them, over random fleets and faults."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import InputError
from gaudi_fleet.plan import renames
from gaudi_fleet.plan.backends import backends
from gaudi_fleet.plan.bake import BakeVerdict
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.spec.model import Canary, Endpoint
from support.simulated import World, fleet_of, image, launch, service

from .test_properties import check_hosts

OLD, GONE = service("old", 2), Consent(remove=frozenset(["old"]))
OTHER_MODEL = launch(model="org/other", served_names=("org/other",))


def deployed(fleet, hosts=1):
    world = World.of(hosts)
    world.deploy(fleet)
    world.record(fleet)
    return world


def with_endpoint(*services, **aliases):
    return replace(fleet_of(*services), endpoint=Endpoint(8000, aliases=aliases))


def serving(world, fleet, name):
    """The replicas to which a balancer with this run's configuration sends the service's requests."""
    listed = {each.replica.name for each in backends(fleet, world.observe(), ()) if each.replica.service == name}
    found = (status for replicas in world.hosts.values() for status in replicas.values())
    return sorted(each.replica.name for each in found if each.phase is Phase.SERVING and each.replica.name in listed)


@pytest.mark.parametrize(
    ("before", "after", "is_a_rename"),
    [
        (fleet_of(OLD), fleet_of(service("new", 2)), True),
        (fleet_of(OLD), fleet_of(service("new", 2, port=8002)), False),
        (fleet_of(OLD), fleet_of(service("new", 2, launch=OTHER_MODEL)), False),
        (with_endpoint(service("old", 2, port=None)), with_endpoint(service("new", 2, port=None)), True),
        (fleet_of(OLD, service("new", 1, port=8002)), fleet_of(service("new", 1)), False),
    ],
    ids=["its port", "another port", "another model", "its name on the endpoint", "a service that serves already"],
)
def test_a_rename_is_a_new_service_that_gets_the_requests_of_a_removed_one(before, after, is_a_rename):
    observed = deployed(before, hosts=2).observe()
    assert renames.find(after, observed, GONE) == ({"old": "new"} if is_a_rename else {})
    assert renames.find(after, observed, Consent()) == {}


def test_with_no_record_of_the_last_deploy_a_port_in_use_and_the_model_show_a_rename():
    world = World.of(1)
    world.deploy(fleet_of(OLD))
    observed = world.observe().with_survey("lb", Survey(balancer=Balancer("2.6", "loaded", ports=(8001,))))
    assert renames.find(fleet_of(service("new", 2)), observed, GONE) == {"old": "new"}
    assert renames.find(fleet_of(service("new", 2, port=8002)), observed, GONE) == {}


@pytest.mark.parametrize(
    ("keys", "aliases", "lost"), [({"port": 8002}, {"best": ("new",)}, "org/model on port 8001"), ({}, {}, "best on")]
)
def test_a_port_or_a_name_that_a_rename_would_lose_needs_allow_downtime(keys, aliases, lost):
    observed = deployed(with_endpoint(OLD, best=("old",))).observe()
    with pytest.raises(InputError, match=f"nothing would answer for .*{lost}.*allow_downtime"):
        renames.find(with_endpoint(service("new", 2, **keys), **aliases), observed, GONE)
    assert renames.find(with_endpoint(service("new", 2, allow_downtime=True, **keys), **aliases), observed, GONE)


@pytest.mark.parametrize("recorded", [True, False])
def test_behind_somebody_elses_balancer_a_rename_needs_allow_downtime(recorded):
    world = deployed(fleet_of(OLD))
    world.ledger = world.ledger if recorded else replace(world.ledger, applied=None)
    observed = world.observe()
    observed = replace(observed, topology=replace(observed.topology, balancers=()))
    with pytest.raises(InputError, match=r"accept /ready/new as well.*allow_downtime"):
        renames.find(fleet_of(service("new", 2)), observed, GONE)
    assert renames.find(fleet_of(service("new", 2, allow_downtime=True)), observed, GONE) == {"old": "new"}


def test_the_plan_says_that_the_old_name_is_no_longer_a_model():
    world = deployed(with_endpoint(OLD))
    for aliases, warns in (({}, True), ({"old": ("new",)}, False)):
        fleet = with_endpoint(service("new", 2), **aliases)
        plan = world.plan(fleet, remove=["old"])
        notes = renames.with_notes(fleet, world.observe(), plan).services[0].notes
        assert any("the model old will be refused" in note for note in notes) == warns


def test_on_full_hosts_replicas_are_swapped_one_at_a_time_under_new_names_and_ports():
    world, fleet = deployed(fleet_of(OLD)), fleet_of(service("new", 2))
    plan = world.plan(fleet, remove=["old"])
    assert [(step.kind, step.old.name, step.new.name, step.new.slot) for step in plan.steps] == [
        (StepKind.SWAP, "old-1", "new-1", 2),
        (StepKind.SWAP, "old-2", "new-2", 3),
    ]
    assert all(map(plan.retires, plan.steps))
    assert [serving(world, fleet, "new") for _ in world.roll(plan)] == [["old-2"], ["new-1"]]


@pytest.mark.parametrize("allowed", [False, True])
def test_an_only_replica_with_no_spare_cards_serves_on_unless_downtime_is_allowed(allowed):
    world, fleet = deployed(fleet_of(service("old", 1, 8))), fleet_of(service("new", 1, 8, allow_downtime=allowed))
    plan = world.deploy(fleet, remove=["old"])
    assert ["allow_downtime" in str(problem) for problem in plan.problems] == [True] * (not allowed)
    assert serving(world, fleet, "new") == ["new-1" if allowed else "old-1"]


def test_a_rename_waits_for_a_balancer_that_does_not_answer_unless_that_is_held():
    world, fleet = deployed(fleet_of(OLD)), fleet_of(service("new", 2))
    world.down = {"lb"}
    plan = world.plan(fleet, remove=["old"])
    assert (plan.steps, any("repair that balancer" in str(each) for each in plan.problems)) == ((), True)
    world.hold("lb")
    world.ledger = replace(world.ledger, holds=tuple(world.holds))
    assert len(world.plan(fleet, remove=["old"]).steps) == 2


def rename_once(rng, world, fleet, counts):
    """Deploy the only service under some name, perhaps not to the end. Return whether nothing went wrong."""
    ((name, wanted),) = fleet.services.items()
    plan, faulty = world.plan(fleet, remove=set("abc") - {name}), rng.random() < 0.5
    world.record(fleet)
    had = len(serving(world, fleet, name))
    assert had == sum(map(len, world.hosts.values())), "a replica has left the balancers"
    failures = (faulty and turn % 2 == 0 and rng.random() < 0.4 for turn in range(99))  # Every restore succeeds.
    verdict = BakeVerdict.WORSE if faulty and rng.random() < 0.5 else BakeVerdict.NO_WORSE
    for step in world.roll(plan, rng.choice, failures.__next__, verdict=lambda: verdict):
        check_hosts(world)
        left = len(serving(world, fleet, name))
        assert left >= min(had, wanted.replicas) - wanted.max_unavailable, "below the floor"
        assert left >= 1 or wanted.allow_downtime, "nothing serves the port"
        assert faulty or left >= plan.services[0].lowest, "below what the plan promised"
        assert all(each.succeeded for each in world.results), "it went on after a failure"
        counts["renaming swap" if step.renames else step.kind] += 1
    world.record(fleet)
    counts["taken back"] += any(each.way_back for each in world.baked)
    counts["cut short"] += bool(world.ledger.applied.inherited)
    return not (faulty or plan.problems)


def test_the_port_is_served_through_renames_that_fail_are_undone_or_follow_one_another():
    counts = Counter()
    for seed in range(120):
        rng = random.Random(seed)
        cards, hosts = rng.choice([2, 4, 8]), rng.randint(1, 4)
        most = min(hosts * 8 // cards, 4)
        keys = {"max_unavailable": rng.randint(1, 2), "allow_downtime": rng.random() < 0.2}
        keys["canary"] = rng.choice([None, Canary()])
        wanted = service("a", rng.randint(1, most), cards, **keys)
        world = deployed(fleet_of(wanted), hosts)
        for _ in range(3):
            wanted = replace(wanted, name=rng.choice("abc"), image=image(rng.choice(["v0.26.0", "v0.30.0"])))
            wanted = replace(wanted, replicas=rng.choice([wanted.replicas, rng.randint(1, most)]))
            try:
                if rename_once(rng, world, fleet_of(wanted), counts):
                    assert {each.rpartition("-")[0] for each in world.layout()} == {wanted.name}
                    assert (world.plan(fleet_of(wanted)).steps, world.ledger.applied.inherited) == ((), {})
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {error}") from error
    kinds = ("renaming swap", StepKind.SURGE, StepKind.ADD, StepKind.REMOVE, "cut short", "taken back")
    assert min(counts[kind] for kind in kinds) >= 5, f"too tame: {counts}"
