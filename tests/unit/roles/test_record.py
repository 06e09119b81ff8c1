"""Tests which parts of the fleet file a deploy saves in the deployment record, and at which moment."""

import json
import shutil
from dataclasses import replace

import pytest

from gaudi_fleet.agent import codec
from gaudi_fleet.plan.deployed import fleet_of


def recorded(project):
    ledger = project.surveys["lb"].ledger
    service = fleet_of(ledger).services["llm"]
    return service.port, service.image.label, ledger.applied.running["llm"].label


def test_a_deploy_is_recorded_without_its_secrets_or_its_checkout(project, tmp_path):
    (project.folder / "key").write_text("sk-very-secret")
    project.want("v0.30.0", port=8002, api_keys=[{"file": "key"}, {"command": ["echo", "sk-in-a-command"]}])
    project.deploy()
    assert recorded(project) == (8002, "v0.30.0", "v0.30.0")
    ledger = project.surveys["lb"].ledger
    assert len(fleet_of(ledger).services["llm"].api_keys) == 2
    assert not [word for word in ("sk-very", "sk-in-a", str(tmp_path)) if word in codec.dumps(ledger)]
    assert ledger.applied.running["llm"].release in project.surveys["lb"].blueprints

    project.folder = shutil.copytree(project.folder, tmp_path / "another checkout")
    fleet_file = project.folder / "prod.yaml"
    fleet_file.write_text(f"# Every line has moved.\n{json.dumps(json.loads(fleet_file.read_text()), indent=1)}")
    project.deploy()
    assert project.events == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("fails", "expected"),
    [
        (["lb balancer"], (8001, "v0.26.0")),  # No balancer has the edit.
        (["g1 swap"], (8002, "v0.30.0", "v0.26.0")),  # The canary is refused.
        (["g2 swap"], (8002, "v0.30.0", "v0.26.0")),  # The rollout stops halfway.
    ],
)
def test_a_deploy_that_fails_records_only_what_took_effect(project, fails, expected):
    project.deploy(fails=fails, status=1)
    assert recorded(project)[: len(expected)] == expected


def test_a_service_has_the_size_that_a_deploy_has_brought_about(project):
    for asked, status, size in ((0, 1, 1), (2, 0, 2)):  # The last serving replica is not stopped.
        project.want(replicas=asked)
        project.deploy(status=status)
        assert fleet_of(project.surveys["lb"].ledger).services["llm"].replicas == size
    project.deploy()
    assert project.events == []


def test_a_fleet_without_a_record_gets_one_from_its_next_deploy(project):
    project.want()
    project.change_host("lb", ledger=replace(project.surveys["lb"].ledger, applied=None), blueprints=())
    project.deploy()
    assert recorded(project) == (8001, "v0.26.0", "v0.26.0")
    assert {event.split()[1] for event in project.events} == {"lock", "ledger", "blueprints"}
