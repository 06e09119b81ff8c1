"""Tests when a rollout's first replica (the canary) may start before the other hosts have their image and weights."""

import json

import pytest

GAUDI = ["g1", "g2", "g3"]


def before_first_swap(project):
    return set(project.events[: next(index for index, event in enumerate(project.events) if event.endswith("swap"))])


def test_the_canary_starts_once_its_host_has_staged_and_the_window_waits_for_all(project):
    project.deploy()
    assert {"g1 image", "g1 release", "lb balancer"} <= before_first_swap(project)
    assert not {"g2 release", "g3 release"} & before_first_swap(project)
    assert project.events.index("g3 release") < project.events.index("g2 swap")
    assert {event for event in project.events if project.events.count(event) > 1} == {"lb ledger"}
    assert project.upgraded() == GAUDI


@pytest.mark.parametrize("fault", ["g1 image", "g1 release"])
def test_a_canarys_host_that_fails_to_stage_keeps_its_replica_and_another_host_is_the_canary(project, fault):
    project.deploy(fails=[fault], status=1)
    assert project.events.count(fault) == 1
    assert project.hosts_with("swap") == project.upgraded() == ["g2", "g3"]


def test_a_host_that_fails_to_stage_behind_the_canary_keeps_its_replica(project):
    project.deploy(fails=["g2 release"], status=1)
    assert project.hosts_with("swap") == ["g1", "g3"]


def test_an_early_canary_that_fails_stops_the_rollout(project):
    project.deploy(fails=["g1 swap"], status=1)
    assert project.hosts_with("swap") == ["g1"]
    assert "FAILED exact: wanted 391, got 381" in project.output
    assert "2 replicas untouched" in project.output


@pytest.mark.parametrize("after", ["image", "release", "driver"])
def test_the_canary_does_not_overtake_an_operation_of_the_users_own(project, after):
    project.add_operation(after)
    project.deploy()
    assert {f"{host} {event}" for host in GAUDI for event in ("mine", "release")} <= before_first_swap(project)


@pytest.mark.parametrize("after", ["firewall", "rollout"])
def test_an_operation_before_staging_or_after_the_rollout_does_not_delay_the_canary(project, after):
    project.add_operation(after)
    project.deploy()
    assert "g3 release" not in before_first_swap(project)


def test_with_fail_percent_a_failure_anywhere_comes_before_any_swap(project):
    project.deploy("--fail-percent", "0", fails=["g3 release"], status=1)
    assert project.hosts_with("swap") == []


def test_all_hosts_download_weights_together(project):
    project.want("v0.30.0", revision="other")
    project.deploy()
    assert {f"{host} weights" for host in GAUDI} <= before_first_swap(project)


def test_a_host_that_is_lost_during_the_head_start_fails_alone(project):
    project.want("v0.30.0", max_unavailable=2)
    project.deploy(fails=["g3 lost after g1 image"], status=1)
    assert "g3: lost contact" in project.output
    assert project.upgraded() == ["g1", "g2"]


def test_a_replica_whose_cards_another_service_waits_for_serves_until_all_hosts_have_staged(project):
    project.want("v0.30.0", replicas=2)
    path = project.folder / "prod.yaml"
    fleet = json.loads(path.read_text())
    fleet["services"]["other"] = {**fleet["services"]["llm"], "replicas": 1, "port": 8002}
    path.write_text(json.dumps(fleet))
    project.deploy()
    first_stop = next(index for index, event in enumerate(project.events) if event.endswith(("swap", "remove")))
    assert {f"{host} release" for host in GAUDI} <= set(project.events[:first_stop])


def test_a_balancer_that_is_lost_while_the_canarys_host_fails_is_not_skipped_in_silence(project):
    project.deploy(fails=["g1 image", "lb lost after g1 image"], status=1)
    assert project.output.index("lb: lost contact") < project.output.index("--> Roll out")
