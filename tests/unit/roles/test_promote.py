"""Tests a canary rollout through pyinfra and the real commands: observation, the pause, `promote` and `rollback`."""

import json

import pytest

from gaudi_fleet.agent.paths import BALANCER_CONFIG
from gaudi_fleet.plan.deployed import fleet_of

from .test_heal import KILLED, copy_of, heal, layout
from .test_references import sources

GAUDI = ["g1", "g2", "g3"]
AUTO, MANUAL = {"bake": "1ms", "share": "5%"}, {"promote": "manual", "share": "5%"}


def marks(project):
    return {
        s.replica.name: mark for h in project.surveys.values() for s in h.replicas if (mark := s.replica.current.canary)
    }


def backups(project):
    """The servers that the balancer gives only a share."""
    lines = (project.folder / BALANCER_CONFIG.name).read_text().splitlines()
    return [line.split()[1].partition(":")[0] for line in lines if line.endswith(" backup")]


def history(project):
    return project.surveys["lb"].ledger.history[-1]


@pytest.fixture(scope="module")
def once_paused(first_deploy, tmp_path_factory):
    project = copy_of(first_deploy, tmp_path_factory.mktemp("paused") / "project")
    (project.folder / "key").write_text("sk-secret")
    project.want("v0.30.0", canary=MANUAL, api_keys=[{"file": "key"}])
    project.deploy()
    return project


@pytest.fixture
def paused(once_paused, tmp_path):
    return copy_of(once_paused, tmp_path / "paused")


def test_a_canary_has_its_share_from_the_start_and_loses_it_before_the_others_drain(project):
    project.want("v0.30.0", canary=AUTO)
    project.deploy()
    order = [event for event in project.events if event.endswith(("swap", "balancer"))]
    assert order == ["lb balancer", "g1 swap", "lb balancer", "g2 swap", "g3 swap"]
    assert (project.upgraded(), marks(project), backups(project)) == (GAUDI, {}, [])
    assert "warning: g1 llm-1: too little traffic to judge its errors" in project.output
    assert project.output.endswith("Done.\n")


def test_a_canary_that_is_worse_is_taken_back_and_no_rollback_leads_to_it(project):
    before = project.surveys["g1"].replicas[0].replica
    project.want("v0.30.0", canary={**AUTO, "bake": "1h"})
    project.deploy(fails=["v0.30.0 fails requests"], status=1)
    assert [event for event in project.events if event.endswith("swap")] == ["g1 swap"] * 2
    assert (project.surveys["g1"].replicas[0].replica, backups(project)) == (before, [])
    assert "g1 llm-1: FAILED the canary is clearly worse than the old replicas: it failed 20 of 100" in project.output
    assert history(project).result == "failed"
    assert "its canary llm-1 is clearly worse" in history(project).changes[-1]


def test_a_pause_has_staged_every_host_is_shown_and_is_kept(paused):
    assert (paused.upgraded(), backups(paused), paused.hosts_with("release")) == (["g1"], ["llm-1"], GAUDI)
    assert "to go on: gaudi-fleet promote prod.py llm" in paused.output
    assert paused.output.endswith("Paused after the canary of llm.\n")
    assert history(paused).result == "done"
    paused.cli("status")
    assert "llm is paused at its canary, llm-1 on g1, which has v0.30.0 and 5% of the conversations" in paused.output
    paused.deploy()
    assert (paused.events, "gaudi-fleet promote" in paused.output) == ([], True)
    assert "Nothing to do." in paused.output
    paused.want("v0.30.0", canary={"share": "50%"}, api_keys=[{"file": "key"}])
    paused.deploy()
    assert (paused.hosts_with("swap"), paused.hosts_with("balancer")) == ([], ["lb"])
    paused.cli("status", "--json")
    (shown,) = json.loads(paused.output)["canaries"]
    assert (shown["replica"], shown["state"], shown["share"]) == ("llm-1", "paused", 50)


def test_promote_needs_neither_the_fleet_file_nor_its_secrets(paused):
    sound = (paused.folder / "prod.yaml").read_text()
    (paused.folder / "prod.yaml").write_text("services: [")
    (paused.folder / "key").rename(paused.folder / "elsewhere")
    paused.change_host("g3", images={}, releases={})
    paused.cli("promote", "llm", "--dry")
    assert (paused.events, "swap   g3 llm-3" in paused.output) == ([], True)
    paused.cli("promote", "llm")
    assert paused.events.index("lb balancer") < paused.events.index("g2 swap")
    assert (paused.upgraded(), marks(paused), backups(paused)) == (GAUDI, {}, [])
    assert (history(paused).command, history(paused).result) == ("promote llm", "done")
    assert paused.surveys["lb"].ledger.applied.running["llm"].label == "v0.30.0"
    paused.cli("promote", "llm", status=1)
    assert "has no paused rollout" in paused.output
    paused.cli("promote", "lm", status=2)

    (paused.folder / "prod.yaml").write_text(sound)
    (paused.folder / "elsewhere").rename(paused.folder / "key")
    paused.deploy()
    assert paused.events == []


def test_rollback_ends_the_pause_and_the_release_stays_away(paused):
    paused.cli("rollback", "llm")
    assert (paused.upgraded(), marks(paused), backups(paused), paused.hosts_with("swap")) == ([], {}, [], ["g1"])
    paused.cli("promote", "llm", status=1)
    paused.deploy(status=1)
    assert "--data insist=llm" in paused.output


def test_a_canary_that_does_not_serve_is_not_promoted(paused):
    paused.run("promote", "prod.py", "llm", fails=["lb cut off from g1"], status=1)
    assert (paused.events, "g1 llm-1: the canary is cut off from lb" in paused.output) == ([], True)


def test_a_drift_that_was_accepted_for_the_canary_stays_accepted_in_the_promotion(project):
    project.want("v0.30.0", canary=MANUAL)
    project.deploy("--data", "accept-drift=llm")
    project.cli("promote", "llm")
    assert (project.upgraded(), sources(project)) == (GAUDI, {"v0.30.0 on g1 llm-1"})


def test_a_pause_outlasts_the_ledger(paused):
    paused.change_host("lb", ledger=None, blueprints=())
    paused.deploy()
    assert paused.upgraded() == ["g1"]
    paused.cli("promote", "llm")
    assert paused.upgraded() == GAUDI


def test_a_saved_plan_binds_the_canary(project):
    project.want("v0.30.0", canary=MANUAL)
    project.cli("plan", "--out", "plan.json", "--json")
    planned = json.loads(project.output)["services"]["llm"]
    assert ([step["host"] for step in planned["canary"]["later"]], planned["canary"]["pauses"]) == (["g2", "g3"], True)
    project.want("v0.30.0", canary=AUTO)
    project.deploy("--data", "plan=plan.json", status=1)
    assert "the canary of llm: the plan has" in project.output
    project.want("v0.30.0", canary=MANUAL)
    project.deploy("--data", "plan=plan.json")
    assert project.upgraded() == ["g1"]


@pytest.fixture
def two_replicas(project):
    project.want(replicas=2)
    project.deploy()
    return project


def test_scaling_waits_for_the_promotion_which_carries_it_out(two_replicas):
    project = two_replicas
    project.want("v0.30.0", canary=MANUAL)
    project.deploy()
    assert (project.upgraded(), project.hosts_with("swap")) == (["g3"], [])
    project.cli("status")
    project.want("v0.26.0", replicas=1)
    project.cli("promote", "llm")
    assert (project.upgraded(), fleet_of(project.surveys["lb"].ledger).services["llm"].replicas) == (GAUDI, 3)


@pytest.mark.parametrize("lost", ["g1", "g2"])
def test_heal_makes_up_with_the_old_release_and_keeps_the_pause(two_replicas, lost):
    project = two_replicas
    project.want("v0.30.0", replicas=2, canary=MANUAL)
    project.deploy()
    before = layout(project), marks(project)
    heal(project, f"{lost} is dead")
    assert (layout(project)["g3"], project.upgraded()) == (["llm-3"], ["g1"])
    for _ in range(2):
        heal(project, after="0s")
    assert (layout(project), marks(project), backups(project)) == (*before, ["llm-1"])


@pytest.mark.full
@pytest.mark.parametrize("command", ["auto", "worse", "manual", "promote"])
def test_the_controller_may_die_at_any_moment(project, tmp_path, command):
    project.want("v0.30.0", canary={"auto": AUTO, "worse": {**AUTO, "bake": "1h"}}.get(command, {**AUTO, **MANUAL}))
    arguments, faults = ("-y", "prod.py", "deploy.py"), ["v0.30.0 fails requests"] if command == "worse" else []
    if command == "promote":
        project.deploy()
        arguments = "promote", "prod.py", "llm"
    whole = copy_of(project, tmp_path / "whole")
    whole.run(*arguments, fails=faults, status=len(faults))
    for moment in range(len(whole.events)):
        cut = copy_of(project, tmp_path / f"cut{moment}")
        cut.run(*arguments, fails=[*faults, f"controller dies at event {moment}"], status=KILLED)
        assert len(cut.upgraded()) <= max(len(whole.upgraded()), 1), moment
        if command == "promote" and cut.upgraded() == GAUDI:
            cut.deploy()
        else:
            cut.run(*arguments, fails=faults, status=len(faults))
        assert (cut.upgraded(), marks(cut), backups(cut)) == (whole.upgraded(), marks(whole), backups(whole)), moment
        cut.cli("status")
