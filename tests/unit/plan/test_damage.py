"""Tests how a deploy's plan, `status` and `doctor` handle corrupt files on hosts, and disks that cannot be written."""

from dataclasses import replace

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.damage import Damage, Remedy, Unwritable
from gaudi_fleet.agent.model.replica import Assignment, Phase, Status
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.plan import damage, doctor
from gaudi_fleet.plan.backends import backends
from gaudi_fleet.plan.checks.check import HostFacts
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.plan.proposal import with_host_work
from gaudi_fleet.render.haproxy import Credentials
from support.simulated import IDLE, World, fleet_of, service

FLEET = fleet_of(service("a", 2, cards=8))
RECORD, UNIT = Damage("/replica.json", "is empty"), Damage("/gate.service", "is cut short", Remedy.REWRITE)
LAUNCH = Damage("/launch.sh", "is missing", Remedy.STAGE)


def world_with(**on_g1):
    world = World.of(2)
    world.deploy(FLEET)
    world.surveys["g1"] = replace(IDLE, **on_g1)
    return world


def test_damage_is_mended_and_staged_again_with_no_step():
    world = world_with(damage=(RECORD, UNIT, LAUNCH))
    world.releases = {}
    given = {"revisions": {}, "credentials": Credentials(None, {}), "agent": "agent.pyz", "setup": None}
    proposal = with_host_work(FLEET, world.observe(), world.plan(FLEET), Consent(), **given)
    assert (proposal.plan.steps, proposal.repairs) == ((), {"g1": (RECORD.path, UNIT.path)})
    assert list(proposal.releases) == ["g1"]


def test_a_held_host_mends_only_what_it_can_by_itself_and_the_advice_says_so():
    world = world_with(damage=(RECORD, UNIT, LAUNCH))
    world.hold("g1")
    observed, plan = world.observe(), world.plan(FLEET)
    assert (damage.repairs(observed, plan), damage.to_stage_again(observed, plan)) == ({"g1": (RECORD.path,)}, {})
    assert ["once the hold" in step for _, step in damage.file_faults(observed, "g1")] == [False, True, True]


def test_a_replica_whose_record_is_lost_is_replaced_on_its_own_cards():
    world = world_with()
    known = world.hosts["g1"]["a-1"].replica
    lost = replace(known, current=Assignment("", "unknown", "", known.current.modules, known.current.suite))
    world.hosts["g1"]["a-1"] = Status(lost, Phase.FAILED)
    (step,) = world.plan(FLEET).steps
    assert (step.kind, step.repair, step.old.is_lost) == (StepKind.SWAP, True, True)
    assert (step.new.slot, step.new.current.modules, step.new.previous) == (known.slot, known.current.modules, None)


@pytest.mark.parametrize("is_full", [True, False])
@pytest.mark.parametrize("folder", ["/run", str(paths.STATE), str(paths.CONFIG), "/var/lib/docker", "/tmp"])
def test_no_replica_is_stopped_on_a_host_that_could_not_start_another_and_doctor_names_the_disk(folder, is_full):
    world = world_with(unwritable=(Unwritable((folder,), is_full),))
    plan = world.plan(fleet_of(service("a", 2, cards=8, version="v0.30.0")))
    assert {step.host for step in plan.steps} == ({"g1", "g2"} if folder == "/tmp" else {"g2"})
    said = [each.what for each in doctor.host_results(HostFacts("g1", FLEET, world.observe()))]
    assert f"the disk of {folder} is {'full' if is_full else 'read-only'}" in said


def test_a_full_disk_is_noted_by_a_deploy_with_no_work_there_and_new_replicas_go_elsewhere():
    full = (Unwritable(("/run",), is_full=True),)
    plan = world_with(unwritable=full).plan(FLEET)
    assert (plan.problems, plan.notes[-1].partition(";")[0]) == ((), "g1: the disk of /run is full")
    world = World.of(3)
    world.surveys["g1"] = replace(IDLE, unwritable=full)
    assert {step.host for step in world.plan(FLEET).steps} == {"g2", "g3"}


@pytest.mark.parametrize(("holds_survive_reboot", "listed"), [(True, ["a-1", "a-2"]), (False, ["a-2"])])
def test_the_balancers_leave_out_a_held_replica_whose_host_would_forget_the_hold(holds_survive_reboot, listed):
    world = world_with(holds_survive_reboot=holds_survive_reboot)
    world.hold("g1", "a-1")
    assert [each.replica.name for each in backends(FLEET, world.observe(), ())] == listed
