"""Tests that a deploy of both a new Gaudi driver and a new image replaces each replica during its host's reboot.

A host keeps both as they are if it may not reboot, or if the new image does not suit the new driver.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.plan import drivers
from gaudi_fleet.plan.checks.image import target_faults
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.plan.proposal import propose
from gaudi_fleet.render.haproxy import Credentials
from support.provision_fleet import REVISIONS, fleet_with, observe
from support.simulated import contents
from support.spec_project import in_project  # noqa: F401

NEW = "registry.example.com/vllm@sha256:" + "f" * 64


def proposal(placement=("g1", "g2"), lines=(), built_on="1.24.2.481", reboot="gaudi", holds=(), **keys):
    """Plan from replicas on 1.24.1. The hosts have read the new image, so that it is checked at once."""
    before = fleet_with("provision: {drivers: {gaudi: 1.24.2}}", *lines, replicas=len(placement))
    observed, service = observe(before, placement, hosts=len(set(placement))), before.services["llm"]
    fleet = replace(before, services={"llm": replace(service, image=replace(service.image, ref=NEW), **keys)})
    inside = replace(contents(service.image.version, gaudi_sw=built_on), ref=NEW)
    for host in observed.topology.gaudi:
        survey = observed.surveys[host]
        own = tuple(hold for hold in holds if hold.host == host)
        observed = observed.with_survey(host, replace(survey, images={**survey.images, NEW: inside}, holds=own))
    consent, credentials = Consent(reboot=frozenset([reboot])), Credentials()
    found = propose(fleet, observed, consent, revisions=REVISIONS, credentials=credentials, agent="", describers=())
    return fleet, observed, found


def test_it_needs_no_override_and_each_replica_is_swapped_during_its_hosts_reboot():
    _, _, found = proposal()
    assert (found.plan.problems, list(found.setup.drivers)) == ((), ["g1", "g2"])
    # The spare cards are not used: the old engine could not serve on until its successor does.
    assert [(step.kind, step.with_driver, step.new.previous) for step in found.plan.steps] == [
        (StepKind.SWAP, True, None)
    ] * 2
    (service,) = found.plan.services
    assert (service.lowest, any("verified on Gaudi software 1.24.1" in note for note in service.notes)) == (1, True)


def test_an_image_that_suits_neither_driver_changes_no_driver():
    _, _, found = proposal(built_on="1.22.0.740")
    assert (found.setup.drivers, found.plan.steps) == ({}, ())
    assert "built on Gaudi software 1.22.0, but this host's driver is 1.24.2" in str(found.plan.problems[0])


def test_only_a_pin_overrules_the_recipes_release():
    _, _, found = proposal()
    (target,), inside = found.plan.targets["g1"], contents("v0.30.0", gaudi_sw="1.24.2.481")
    assert list(target_faults(target, inside, "1.24.2", pinned=True)) == []
    assert "the recipe is for 1.24.1" in next(target_faults(target, inside, "1.24.2")).what


def test_a_host_that_may_not_reboot_keeps_its_image():
    _, _, found = proposal(reboot="g2")
    assert (list(found.setup.drivers), [step.host for step in found.plan.steps]) == (["g2"], ["g2"])


@pytest.mark.parametrize("keys", [{"holds": [Hold("g3", "llm-3", "a fan", "ops", 0)]}, {"replicas": 2}], ids=str)
def test_a_replica_that_would_come_back_on_its_old_image_keeps_its_host_on_the_old_driver(keys):
    _, _, found = proposal(["g1", "g2", "g3"], **keys)
    assert list(found.setup.drivers) == ["g1", "g2"]
    assert "g3: the driver stays as it is: the image of llm-3" in str(found.plan.problems[0])


def test_a_release_goes_to_one_host_until_it_has_been_admitted_even_on_a_proven_driver():
    fleet, observed, found = proposal(["g1", "g2", "g3"], ["max_unavailable: 2"])
    waiting = list(found.setup.drivers)
    assert drivers.next_batch(fleet, observed, waiting, True) == ["g1", "g2"]
    assert drivers.next_batch(fleet, observed, waiting, True, found.plan.driver_swaps) == ["g1"]
