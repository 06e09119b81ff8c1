"""Tests that a deploy checks a host's free disk space and shared mount again just before it downloads weights.

By then, the images that it has pulled have taken some of the disk.
"""

from dataclasses import replace
from unittest.mock import MagicMock

import pytest

from gaudi_fleet.agent.model.file_system import Mount
from gaudi_fleet.agent.model.ledger import Revision
from gaudi_fleet.plan import planner, targets
from gaudi_fleet.plan.model import Consent, Plan
from gaudi_fleet.roles.steps.weights import fetch_weights
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.state import Run, RunKind
from gaudi_fleet.spec.model import Weights
from support.simulated import IDLE, World, fleet_of, service

GB = 10**9


@pytest.mark.parametrize("planned_size", [60 * GB, 0])
def test_disk_is_judged_again_after_the_pull_and_before_the_download(planned_size):
    world, fleet = World.of(1), fleet_of(service("a", 1))
    revisions = {"a": Revision("org/model", "main", "c" * 40, planned_size)}
    wanted = targets.deploy_targets(fleet, world.observe().topology, revisions)
    plan = planner.plan(fleet, world.observe(), wanted, Consent())
    run = Run(MagicMock(fleet=fleet), Display(), RunKind.DEPLOY)
    run.update(world.observe())
    run.proposal = MagicMock(plan=plan, weights=plan.targets)
    run.hosts.survey.return_value = replace(IDLE, free_bytes={fleet.weights.path: 50 * GB})
    run.hosts["g1"].call.return_value = Revision("org/model", "c", "c", 60 * GB)
    assert not fetch_weights.run_on(run, "g1")
    assert "has 50.0 GB free, and 61.0 GB are needed" in "\n".join(map(str, run.problems))
    run.hosts["g1"].job.assert_not_called()


def test_shared_store_that_has_lost_its_mount_under_a_serving_replica_gets_no_private_copy():
    world, fleet = World.of(1), replace(fleet_of(service("a", 1)), weights=Weights("/mnt/models", shared=True))
    revisions = {"a": Revision("org/model", "main", "c" * 40, GB)}
    (target,) = targets.deploy_targets(fleet, world.observe().topology, revisions).values()
    run = Run(MagicMock(fleet=fleet), Display(), RunKind.DEPLOY)
    run.update(world.observe())
    run.proposal = MagicMock(plan=Plan(()), weights={"g1": (target,)})
    run.hosts.survey.return_value = replace(IDLE, weights_mount=Mount("/"))
    assert not fetch_weights.run_on(run, "g1")
    assert "is not mounted" in "\n".join(map(str, run.problems))
    run.hosts["g1"].job.assert_not_called()
