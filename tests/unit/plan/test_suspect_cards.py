"""Tests that a deploy moves a replica that keeps dying on one set of Gaudi cards to spare cards.

New replicas get the suspect cards last.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.death import Death
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.plan import doctor, suspect_cards
from gaudi_fleet.plan.checks.check import HostFacts
from gaudi_fleet.report.status import fleet_status
from support.simulated import IDLE, World, fleet_of, service

FIRST, SECOND = (0, 1, 2, 3), (4, 5, 6, 7)
FLEET, NEXT = fleet_of(service("a", 2)), fleet_of(service("a", 2, version="v0.30.0"))


def deployed(hosts=2, fleet=FLEET):
    world = World.of(hosts)
    world.deploy(fleet)
    return world


def die(world, name, times=5, phase=Phase.EXITED, **changes):
    host, modules = world.layout()[name]
    death = replace(Death(10**9, world.hosts[host][name].replica.current.release, modules), **changes)
    survey = world.surveys.get(host, IDLE)
    world.surveys[host] = replace(survey, deaths=(*survey.deaths, *[death] * times))
    world.set_phase(name, phase)


def kinds(plan):
    return [step.kind for step in plan.steps]


@pytest.mark.parametrize("phase", [Phase.EXITED, Phase.SERVING])
@pytest.mark.parametrize("replicas", [1, 2])
def test_replica_moves_with_no_loss_of_capacity_and_a_second_run_changes_nothing(phase, replicas):
    fleet = fleet_of(service("a", replicas))
    world = deployed(fleet=fleet)
    die(world, "a-1", phase=phase)
    plan = world.deploy(fleet)
    add, remove = plan.steps
    assert (kinds(plan), remove.after, plan.problems) == ([StepKind.ADD, StepKind.REMOVE], {add.name}, ())
    assert "a-1 is to move: engines have died 5 times in a day on modules 0,1,2,3 of g1" in plan.services[0].notes
    assert world.layout()[add.new.name] == ("g1", SECOND)
    assert not world.plan(fleet).steps


@pytest.mark.parametrize(
    ("own", "siblings", "changes"),
    [
        pytest.param(4, 0, {}, id="too few"),
        pytest.param(8, 3, {}, id="its sibling dies too"),
        pytest.param(9, 0, {"release": "never admitted"}, id="a bad release"),
        pytest.param(9, 0, {"at": 0}, id="an earlier replica"),
    ],
)
def test_replica_is_only_restarted_where_its_cards_are_not_to_blame(own, siblings, changes):
    world = deployed()
    die(world, "a-1", own, **changes)
    die(world, "a-2", siblings, Phase.SERVING)
    assert kinds(world.plan(FLEET)) == [StepKind.RESUME]


def test_release_that_was_never_admitted_makes_no_suspect():
    world = deployed()
    die(world, "a-1", 9, release="never admitted")
    assert suspect_cards.find(world.observe()) == []


def test_two_bad_sets_do_not_excuse_each_other():
    world = deployed(3, fleet_of(service("a", 4)))
    for name in ("a-1", "a-2"):
        die(world, name)
    assert len(suspect_cards.find(world.observe())) == 2


def test_missing_replica_gets_the_spare_cards_first_and_the_dying_one_is_restarted():
    world = deployed(fleet=fleet_of(service("a", 3)))
    die(world, "a-1")
    plan = world.plan(fleet_of(service("a", 3), service("b", 1)))
    assert (kinds(plan), plan.problems) == ([StepKind.RESUME, StepKind.ADD], ())
    assert "a-1 has no spare cards to move to" in plan.services[0].notes[0]


@pytest.mark.parametrize("moved_before", [False, True])
def test_upgrade_starts_nothing_on_suspect_cards(moved_before):
    world = deployed()
    die(world, "a-1")
    if moved_before:
        world.deploy(FLEET)
    plan = world.deploy(NEXT)
    assert ("g1", FIRST) not in [(step.host, step.new.current.modules) for step in plan.steps if step.new]
    assert (len(world.layout()), plan.problems, world.plan(NEXT).steps) == (2, (), ())


def test_suspect_cards_are_the_last_to_get_a_new_replica():
    world = deployed()
    die(world, "a-1")
    world.deploy(FLEET)
    plan = world.plan(fleet_of(service("a", 4)))
    assert [(step.host, step.new.current.modules) for step in plan.steps] == [("g2", SECOND), ("g1", FIRST)]


def test_held_replica_stays():
    world = deployed()
    die(world, "a-1")
    world.hold("g1", "a-1")
    assert not world.plan(FLEET).steps


def test_status_counts_deaths_by_card_and_warns_as_doctor_does():
    world = deployed()
    die(world, "a-1", phase=Phase.SERVING)
    die(world, "a-1", 1, Phase.SERVING, modules=(3,))
    observed = world.observe()
    status = fleet_status(FLEET, observed, {})
    assert status.card_deaths == {"g1": {"0": 5, "1": 5, "2": 5, "3": 6}}
    found = [each for host in world.hosts for each in doctor.host_results(HostFacts(host, FLEET, observed))]
    (warning,) = status.warnings
    assert [(each.where, each.what) for each in found if each.check == "card-deaths"] == [("g1", warning.what)]
