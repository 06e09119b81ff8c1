"""Tests that a host check, once added to the list in `plan.checks`, runs in both a deploy and `gaudi-fleet doctor`.

The check's `when` field decides which deploys its failure stops.
"""

import pkgutil
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.paths import DRIVER_JOB
from gaudi_fleet.plan import checks, doctor, preflight
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When
from support.simulated import IDLE, World, fleet_of, service

OLD, NEW = fleet_of(service("a", 2)), fleet_of(service("a", 2, version="v0.30.0"))


@pytest.fixture
def add_check(monkeypatch):
    def add(when, warning=False, on=Group.GAUDI):
        added = Check("fans", on, when, lambda facts: [Fault("a fan has stopped", "replace it", warning)])
        for user in (preflight, doctor):
            monkeypatch.setattr(user, "CHECKS", (*checks.CHECKS, added))

    return add


def serving_host():
    world = World.of(1)
    world.deploy(OLD)
    return world


def outcome(plan):
    problems, notes = (sum("a fan" in str(each) for each in found) for found in (plan.problems, plan.notes))
    return {(1, 0): "refused", (0, 1): "noted", (0, 0): "silent"}[problems, notes]


def test_every_module_in_the_folder_is_listed_once():
    in_folder = [module.name for module in pkgutil.iter_modules(checks.__path__) if module.name != "check"]
    assert sorted(checks.MODULES) == sorted(in_folder)


@pytest.mark.parametrize(
    ("when", "warning", "with_no_change", "with_an_upgrade"),
    [
        (When.BEFORE_PLAN, False, "refused", "refused"),
        (When.BEFORE_NEW_ENGINE, False, "noted", "refused"),
        (When.BEFORE_STAGING, False, "silent", "refused"),
        (When.DOCTOR_ONLY, False, "silent", "silent"),
        (When.BEFORE_PLAN, True, "noted", "noted"),
        (When.BEFORE_NEW_ENGINE, True, "noted", "noted"),
        (When.BEFORE_STAGING, True, "silent", "noted"),
        (When.DOCTOR_ONLY, True, "silent", "silent"),
    ],
)
def test_what_a_new_check_stops_and_that_doctor_runs_it(add_check, when, warning, with_no_change, with_an_upgrade):
    world = serving_host()
    add_check(when, warning)
    upgrade = world.plan(NEW)
    assert (outcome(world.plan(OLD)), outcome(upgrade)) == (with_no_change, with_an_upgrade)
    assert bool(upgrade.steps) == (with_an_upgrade != "refused")
    (result,) = (each for each in doctor.host_results(HostFacts("g1", OLD, world.observe())) if each.check == "fans")
    assert result.warning == warning


@pytest.mark.parametrize("warning", [False, True])
def test_a_new_check_of_balancers_runs_on_no_gaudi_host(add_check, warning):
    world = serving_host()
    add_check(When.BEFORE_PLAN, warning, Group.BALANCER)
    observed = world.observe()
    observed = observed.with_survey("lb", replace(observed.surveys["lb"], balancer=Balancer("2.8")))
    plan, message = world.plan(OLD), "lb: a fan has stopped; replace it"
    assert list(map(str, preflight.check_balancer(OLD, observed, "lb"))) == ([] if warning else [message])
    assert (plan.failed_hosts, list(plan.notes)) == (set(), [message] if warning else [])


def test_doctor_reports_a_driver_change_in_progress_once_under_the_name_deploy():
    world = serving_host()
    world.surveys["g1"] = replace(IDLE, jobs=(JobState(DRIVER_JOB, phase="installing"),))
    observed, problems = world.observe(), world.plan(OLD).problems
    results = doctor.fleet_results(observed, [HostFacts("g1", OLD, observed)], {}, problems)
    assert problems
    assert [(each.check, each.warning) for each in results if "changing its driver" in each.what] == [("deploy", False)]
